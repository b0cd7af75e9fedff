# Epsilon anneals from 0.5, as in the COMA paper.
defaults: [epsilon_floor, _self_]

start: 0.5
end: 0.1
horizon: 5%
