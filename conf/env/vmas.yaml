_target_: marlkit_envs.vmas_env.Vmas
id: ???  # a scenario name (football), or my_module:MyScenario
kwargs: null  # scenario arguments, such as env.kwargs='{n_blue_agents: 5}'
continuous_actions: false  # true needs learner=mappo, ippo or poca
max_steps: 500  # truncates episodes at this length
batch_resets: false  # faster: one reset of all envs, undone in the tensors of those that continue
teams: auto  # one team unless rewards are opposed; or `one`; or name prefixes: [adversary, agent]
team_in_state: true  # with two teams, append a one-hot team index to the critic's state
flatten_observations: false  # true: images are plain vectors, unscaled and in the env's order
image_layout: auto  # or channels_first, channels_last
