# One pass for the whole team, on the state and both teams' observations.
_target_: marlkit_coma.recurrent_critics.RecurrentV
width: 64 # of the hidden layers and the cell
layers: [relu, relu] # a hidden layer for each activation; the cell follows the first
cell: gru # or lstm
history: false # whether it also takes the actors' hidden states
