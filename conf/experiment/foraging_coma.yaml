# @package _global_
defaults:
  - foraging
  - _self_
  - override /learner: coma

network:
  width: 64
learner:
  gamma: 0.95
