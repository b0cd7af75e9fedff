# @package _global_
# Self-play at 2v2. See docs/results.md for its scores.
defaults:
  - override /learner: coma
  - override /env: soccer_twos
  - override /opponent: self_play

default_steps: 15_000_000
