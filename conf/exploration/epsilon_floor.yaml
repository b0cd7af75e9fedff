# For actors: with probability epsilon a random legal action, otherwise the policy's.
_target_: marlkit_exploration.epsilon.EpsilonFloor
schedule: linear # or exponential, or constant, which stays at `start`
start: 0.0
end: 0.0
horizon: 7% # steps, or a percentage of the budget, from start to end
