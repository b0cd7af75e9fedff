# @package _global_
defaults:
  - mappo
  - _self_
  - override /critic: recurrent_iac_v
