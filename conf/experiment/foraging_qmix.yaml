# @package _global_
defaults:
  - foraging_iql
  - _self_
  - override /learner: qmix

learner:
  mixer:
    width: 8
    hyper_width: 16
