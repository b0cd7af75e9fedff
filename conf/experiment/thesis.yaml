# @package _global_
# The thesis's algorithm and settings. Its other runs: learner.gamma=0.95, learner.batch_steps=2048.
defaults:
  - override /learner: coma_textbook
  - override /critic: counterfactual
  - override /env: unity_soccer
  - override /opponent: pretrained
  - override /exploration: epsilon_floor

learner:
  _target_: marlkit_coma.episodic.EpisodicComa
  batch_steps: 1024 # of whole episodes, collected before each update
  gamma: 0.99
  td_lambda: 0.8
  normalise_advantages: false
  normalise_values: false
  entropy_weight: 0.0
  optimiser: adam
  learning_rate: 3e-4
  critic_learning_rate: 3e-4
  decay_to: 0.0
  target_interval: 150
  target_rate: 1.0

network:
  width: 128
  normalise_observations: false
critic:
  width: 128
  layers: [elu, elu, linear]
  normalise_inputs: false
exploration:
  schedule: constant
  start: 0.2

default_steps: 4_000_000
num_envs: 8 # the fields in the thesis's scene
chunk_length: 64
overlap: false
threads: 1
log_every: 20_000
evaluate_every: 500_000
