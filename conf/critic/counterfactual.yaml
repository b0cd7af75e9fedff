_target_: marlkit_coma.critics.Counterfactual
width: 64
layers: [relu, relu] # a hidden layer for each activation
history: false # whether a central critic also takes the observation and the actor's hidden state
normalise_inputs: true # the state and the observations, by running statistics
