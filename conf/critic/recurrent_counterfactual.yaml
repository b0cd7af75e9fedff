defaults: [recurrent_v, _self_]

_target_: marlkit_coma.recurrent_critics.RecurrentCounterfactual
action_width: 32 # of the hidden layer for each agent's action values
action_scale: 0.1 # multiplies the differences between those values, to reduce their noise
