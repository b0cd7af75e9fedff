_target_: marlkit_rendezvous.env.Rendezvous
agents: 3
cells: 9
max_steps: 10
