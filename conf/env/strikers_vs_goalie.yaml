# Unity's StrikersVsGoalie scene: two strikers against one goalie, on the SoccerTwos pitch.
defaults:
  - soccer_twos
  - _self_

game: strikers_vs_goalie

roster:
  blue:
    - {role: striker, x: -8.19, z: 1.2}
    - {role: striker, x: -8.19, z: -1.2}
  purple:
    - {role: goalie, x: -9}

roles:
  striker:
    actions: &actions
      [[nothing, forward, back], [nothing, right, left], [nothing, turn_left, turn_right]]
    forward: 1.3
    sideways: 0.3
    always_kicks: false
    sensors: [front, rear]
    tags: [ball, other_goal, wall, teammate, opponent]
    rewards: {score: 1, concede: -1, step: -0.001, time_cost: 1}
  goalie:
    actions: *actions
    forward: 1
    sideways: 1
    always_kicks: true
    sensors: [all_round]
    tags: [ball, own_goal, wall, opponent]
    rewards: {score: 1, concede: -1, step: 0.001, time_cost: 1}

rays:
  sensors:
    all_round:
      angles: [0, 9, -9, 18, -18, 27, -27, 36, -36, 45, -45, 54, -54, 63, -63, 72, -72, 81, -81,
               90, -90, 99, -99, 108, -108, 117, -117, 126, -126, 135, -135, 144, -144, 153, -153,
               162, -162, 171, -171, 180, -180]
      heights: [0.5]
      stack: 3

pitch:
  blue_goal_wall: 15.01  # closes the strikers' own goal
