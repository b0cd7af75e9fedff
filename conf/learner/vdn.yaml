# @package _global_
defaults: [iql, _self_]

learner:
  mixer:
    _target_: marlkit_qlearning.mixers.Vdn
    _partial_: true
