# @package _global_
defaults:
  - override /critic: central_v

learner:
  _target_: marlkit_ppo.learner.Ppo
  epochs: 2
  minibatches: 4 # gradient steps per epoch
  clip: 0.2 # on the probability ratio
  gamma: 0.99
  td_lambda: 0.9
  rewards: team # the mean over the team, or each agent's `own`
  normalise_advantages: true
  normalise_values: false # whether the critic predicts returns standardised by running statistics
  entropy_weight: 0.01
  optimiser: adam # or soap, with about three times the learning rate
  learning_rate: 6e-3
  critic_learning_rate: 3e-3
  decay_steps: 100% # steps, or a percentage of the budget, over which both rates decay; null: constant
  decay_to: 0.1 # times their initial value
  max_grad_norm: 1.0
