# @package _global_
defaults:
  - spread
  - _self_
  - override /learner: coma

learner:
  critic_learning_rate: 4e-3
