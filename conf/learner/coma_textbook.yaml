# @package _global_
# The COMA paper's estimator: Q(s, u) minus the counterfactual baseline, times the gradient of
# log pi, with no clipping. That advantage has no sampling noise, so it needs an entropy bonus.
defaults:
  - coma
  - _self_

learner:
  q_weight: 1.0
  td_lambda: 0.8
  epochs: 1
  minibatches: 4
  clip: null
  entropy_weight: 0.035
  learning_rate: 3e-3
  critic_learning_rate: 4e-3
