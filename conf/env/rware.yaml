# The rware package's rware-tiny-4ag-v2.
_target_: marlkit_envs.rware.Rware
size: tiny  # or small, medium, large
agents: 4
requests: null  # null: equal to agents; the -easy tasks have twice as many, the -hard tasks half
sensor_range: 1
max_steps: 500
