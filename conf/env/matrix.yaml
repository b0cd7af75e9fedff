_target_: marlkit_envs.matrix.MatrixGame
game: climbing  # or penalty, two_step
penalty: -100  # the penalty game's payoff for miscoordinating
max_steps: 25
