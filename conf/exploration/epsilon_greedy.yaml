# For Q-learners: with probability epsilon a random legal action, otherwise the best.
_target_: marlkit_exploration.epsilon.EpsilonGreedy
schedule: linear # or exponential, or constant, which stays at `start`
start: 1.0
end: 0.2
horizon: 20% # steps, or a percentage of the budget, from start to end
