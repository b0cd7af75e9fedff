# @package _global_
defaults:
  - override /critic: pooled
  - override /exploration: cooling

learner:
  _target_: marlkit_rendezvous.learner.A2C
  learning_rate: 3e-3
  gamma: 0.9
  td_lambda: 0.8
