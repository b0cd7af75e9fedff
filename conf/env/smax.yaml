# JaxMARL's HeuristicEnemySMAX. docs/suites.md lists the maps.
_target_: marlkit_envs.smax.Smax
map: 5m_vs_6m
see_enemy_actions: true  # observations include the previous actions of enemies in sight
walls_cause_death: true
max_steps: 101  # the episode length of JaxMARL's max_steps=100
