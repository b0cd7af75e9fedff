# @package _global_
# MA-POCA: PPO with an attention critic, for teams whose agents enter and leave during an episode.
defaults:
  - mappo
  - _self_
  - override /critic: poca
