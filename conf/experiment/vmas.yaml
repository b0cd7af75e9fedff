# @package _global_
# MAPPO with continuous actions, for VMAS scenarios such as `balance` and `navigation`.
defaults:
  - override /env: vmas
  - override /learner: mappo
  - override /critic: central_v
  - override /network: mlp

env:
  continuous_actions: true
  max_steps: 100
  batch_resets: true
num_envs: ${fit_num_envs:1024}
chunk_length: 16
overlap: false # VMAS and the learner would contend for the GIL
network:
  width: 64
  normalise_observations: true
critic:
  width: 64
learner:
  epochs: 2
  minibatches: 4
  gamma: 0.95
  td_lambda: 0.8
  rewards: own
  normalise_values: true
  entropy_weight: 0.0
  optimiser: soap
  learning_rate: 1e-2
  critic_learning_rate: 1e-2
