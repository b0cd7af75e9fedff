# @package _global_
defaults:
  - foraging_coma
  - _self_
  - override /learner: mappo
