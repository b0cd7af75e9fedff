_target_: marlkit_opponents.self_play.SelfPlay
current_share: 0.75 # the fraction of envs in which the current weights control, and train on, both teams
pool_size: 10 # the latest snapshots, which are the opponents in the other envs
snapshot_every: 500_000 # steps
swap_every: 500_000 # steps between samples from the pool
yardstick: null # the policy to evaluate against; null: pretrained, scripted or random, the first available
zero_sum_rewards: auto # train on (reward - the other team's) / 2; auto: if the env reports wins and losses
