# Attention over the active agents' observations and actions. It does not read the state.
_target_: marlkit_coma.poca.Poca
width: 64 # of the embeddings, the hidden layers and the cell; a multiple of 4
layers: [relu] # a hidden layer for each activation, after attention
cell: gru # or lstm, or null
baseline_weight: 0.5 # of the baseline's squared error, relative to the value's
