# @package _global_
# COMA with each critic, and IQL, on soccer: 18 runs of two minutes. Then `report` the sweep directory.
defaults:
  - override /env: unity_soccer

minutes: 2

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      learner: coma,central_v,central_qv,iac_v,iac_q,iql
      seed: 0,1,2
