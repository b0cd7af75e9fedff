# @package _global_
defaults:
  - spread
  - _self_
  - override /learner: mappo
