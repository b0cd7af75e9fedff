# @package _global_
# Settings common to the foraging presets. See docs/tasks.md for their scores.
defaults:
  - override /env: foraging
  - override /network: mlp

num_envs: ${fit_num_envs:256}
default_steps: 2_000_000
