# @package _global_
# The same as learner=coma critic=recurrent_iac_v, under a name that a sweep can list with other learners.
defaults:
  - coma
  - _self_
  - override /critic: recurrent_iac_v
