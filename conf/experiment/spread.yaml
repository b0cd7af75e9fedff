# @package _global_
# Settings common to the spread presets. See docs/tasks.md for their scores.
defaults:
  - override /env: spread
  - override /network: mlp

num_envs: ${fit_num_envs:256}
network:
  width: 64
learner:
  gamma: 0.9
  td_lambda: 0.8
default_steps: 600_000
