# @package _global_
defaults:
  - override /exploration: epsilon_greedy

learner:
  _target_: marlkit_qlearning.learner.QLearner
  gamma: 0.98
  td_lambda: 0.95 # 0 is one-step Q-learning
  rewards: team # the mean over the team, or each agent's `own`
  reward_scale: 1.0 # multiplies rewards, for use without normalise_values; logged returns stay raw
  normalise_values: true # whether the network predicts returns standardised by running statistics
  gap_scale: 1.0 # scales the differences between action values, to stabilise their ranking
  replay_megabytes: null # the replay buffer's maximum size; null: 200, or two rollouts if that is more
  replay_ratio: 1.0 # steps replayed for each step collected
  batch_steps: null # per gradient step; null: 2,048, or fewer if the budget would get under 1,000 of them or images would exceed 128 MB
  warmup_steps: 0.1% # steps, or a percentage of the budget, collected before learning begins
  optimiser: soap # or adam, with about a third of the learning rate
  learning_rate: 1e-2
  decay_steps: 100% # steps, or a percentage of the budget, over which the rate decays; null: constant
  decay_to: 0.1 # times its initial value
  max_grad_norm: 10.0
  target_interval: 1 # gradient steps between updates of the target network
  target_rate: 0.1 # the interpolation weight of an update; 1 is a copy

num_envs: ${fit_num_envs:512}
default_steps: 8_000_000
