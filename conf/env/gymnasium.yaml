# @package _global_
env:
  _target_: marlkit_envs.python_envs.Gymnasium
  id: ???  # a registry id (CartPole-v1, rware:rware-tiny-2ag-v2), or my_module:MyEnv
  kwargs: null  # constructor arguments, such as env.kwargs='{sight: 2}'
  workers: 0  # number of subprocesses that step the envs; 0 steps them in this process
  max_steps: null  # truncates episodes at this length; null leaves the env's own limit
  seed_episodes: true  # pass a seed to every reset(); false: only to each env's first
  teams: auto  # one team unless rewards are opposed; or `one`; or name prefixes: [agent_0, agent_1]
  team_in_state: true  # with two teams, append a one-hot team index to the critic's state
  flatten_observations: false  # true: images and entities are plain vectors, unscaled and in the env's order
  image_layout: auto  # or channels_first, channels_last
  max_entities: 32  # the longest Sequence observation
  max_joint_actions: 4096  # above this, each action branch has its own distribution
num_envs: ${fit_num_envs:64}
