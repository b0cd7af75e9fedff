_target_: marlkit_envs.spread.Spread
agents: 3
local_ratio: 0.5  # the weight of an agent's collision penalty; the rest goes to landmark distances
max_steps: 25
