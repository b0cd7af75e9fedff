# @package _global_
defaults: [iql, _self_]

learner:
  mixer:
    _target_: marlkit_qlearning.mixers.Qmix
    _partial_: true
    width: 32 # of the mixing layer
    hyper_width: 64 # of the layer that encodes the state
    normalise_inputs: true # the state, by running statistics
