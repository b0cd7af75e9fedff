# @package _global_
defaults:
  - spread
  - _self_
  - override /learner: iql

exploration:
  end: 0.05
  horizon: 33%
learner:
  batch_steps: 1024
  replay_megabytes: 50
