# @package _global_
env:
  _target_: marlkit_envs.python_envs.PettingZoo
  id: ???  # a registry id (sisl/pursuit-v6), a module with a parallel_env, or my_module:make_env
  kwargs: null  # constructor arguments, such as env.kwargs='{N: 4}'
  workers: 0  # number of subprocesses that step the envs; 0 steps them in this process
  max_steps: null  # truncates episodes at this length; null leaves the env's own limit
  seed_episodes: true  # pass a seed to every reset(); false: only to each env's first
  teams: auto  # one team unless rewards are opposed; or `one`; or name prefixes: [adversary, agent]
  team_in_state: true  # with two teams, append a one-hot team index to the critic's state
  use_state: true  # the critic's state is state() if the env has it; false: all observations
  flatten_observations: false  # true: images and entities are plain vectors, unscaled and in the env's order
  image_layout: auto  # or channels_first, channels_last
  max_entities: 32  # the longest Sequence observation
  max_joint_actions: 4096  # above this, each action branch has its own distribution
num_envs: ${fit_num_envs:64}
