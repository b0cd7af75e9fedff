_target_: marlkit.Network
cell: lstm
width: 64 # of the hidden layers and the cell
layers: [relu] # a hidden layer for each activation, before the cell
previous_action: true # as an input
identity: role # the one-hot input that identifies an agent: role or slot
shared: true # false gives each slot separate weights
normalise_observations: true # by running statistics, which checkpoints and exports include
initial_std: 0.5 # of continuous actions, which lie in [-1, 1]; training then adjusts it
encoder: null # a torch module for the observation: {_target_: my_module.MyEncoder, ...}
