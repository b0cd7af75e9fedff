# @package _global_
defaults:
  - foraging
  - _self_
  - override /learner: iql

network:
  previous_action: true
exploration:
  start: 0.7
  end: 0.02
  horizon: 55%
learner:
  gamma: 0.9
  td_lambda: 0.6
  replay_megabytes: 50
  replay_ratio: 2
  decay_to: 0.03
  target_rate: 0.3
default_steps: 1_800_000
