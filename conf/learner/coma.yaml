# @package _global_
defaults:
  - override /critic: recurrent_counterfactual

learner:
  _target_: marlkit_coma.learner.Coma
  q_weight: 0.0 # the advantage's first term: 0 is the lambda-return, 1 the critic's Q(s, u)
  bootstrap: value # or baseline: each agent's lambda-return uses its own counterfactual baseline
  gamma: 0.99
  td_lambda: 0.9
  rewards: team # the mean over the team, or each agent's `own`
  epochs: null # passes over each rollout; null: 1, or 3 in a slow env
  minibatches: 2 # gradient steps per epoch; null: 4 below 16,384 steps, then one per 16,384, and at least 2
  reused_rollouts: 0 # earlier rollouts that each update trains on again, with importance weights
  max_teammate_ratio: 1.05 # the cap on the teammates' joint probability ratio in those weights
  clip: 0.3 # on the probability ratio; null is the plain policy gradient
  normalise_advantages: true
  min_advantage_std: 0.05 # the least that advantages are divided by, as a fraction of the range of rewards
  normalise_values: true # whether the critic predicts returns standardised by running statistics
  entropy_weight: 0.02
  entropy_decays: true # whether that weight decays with the learning rates
  optimiser: soap # or adam, with about a third of the learning rate
  learning_rate: 1e-2
  critic_learning_rate: 6e-3
  decay_steps: 100% # steps, or a percentage of the budget, over which both rates decay; null: constant
  decay_to: 0.1 # times their initial value
  max_grad_norm: 1.0
  target_interval: 1 # gradient steps between updates of the target critic
  target_rate: 1.0 # the interpolation weight of an update; 1 at every step means no target critic

num_envs: ${fit_num_envs:256}
