# Unity's SoccerTwos scene: two players per team, who receive the same reward for a goal.
# x runs along the pitch and z across it. A tick is 0.02 s. docs/soccer.md explains every setting.
_target_: marlkit_soccer.factory.soccer
game: soccer_twos
state: full  # the critic input; or "observations", concatenated over the team, as in a Unity build

build: null  # a Unity player's path, or "editor", to use instead of the simulator
unity: {players: 1, window: false, time_scale: null, parameters: {}}  # or any key of unity.yaml

max_steps: 1000
ticks_per_step: 5

roster:  # kick-off positions in each team's frame, in which its own goal is at -x
  blue: &team
    - {role: SoccerTwos, x: -8.19, z: 1.2}
    - {role: SoccerTwos, x: -8.19, z: -1.2}
  purple: *team

roles:
  SoccerTwos:  # the behavior name in Unity
    actions: [[nothing, forward, back], [nothing, right, left], [nothing, turn_left, turn_right]]
    forward: 1  # multipliers of player.push
    sideways: 0.3
    always_kicks: false  # otherwise only while moving forward
    sensors: [front, rear]
    tags: [ball, own_goal, other_goal, wall, teammate, opponent]
    # The reward for a goal is score - time_cost x the elapsed fraction of max_steps.
    rewards: {score: 1, concede: -1, step: 0, time_cost: 1}

rays:
  length: 20
  radius: 0.5
  distance_needs_tag: false  # a miss has distance 1
  sensors:  # angles in degrees clockwise from the heading; heights above the player's centre
    front: {angles: [0, 12, -12, 24, -24, 36, -36, 48, -48, 60, -60], heights: [0.5], stack: 3}
    rear: {angles: [180, 225, 135], heights: [0.5], stack: 3}

pitch:
  half_length: 15.5  # to the posts
  half_width: 7.508
  corner: 1.94  # the length of side wall that each diagonal corner wall replaces
  ramp_width: 0
  ramp_push: 0
  goal_half_width: 4.15
  goal_line: 15.13  # the ball's centre must pass it
  net_back: 17.36
  blue_goal_wall: null

zones:  # invisible planes at +-x, each of which blocks one role
  enabled: false
  block_rays: true
  planes: {}

ball:
  radius: 0.6242
  mass: 3
  drag: 1
  angular_drag: 1
  floor_friction: 0  # speed lost per tick
  below_players: 0  # the height of the players' centres above the ball's, used by rays
  scatter: {x: 2.5, z: 2.5, sphere: 0}  # at kick-off: uniform within +-x and +-z

player:
  radius: 0.5
  mass: 50
  drag: 3
  floor_friction: 0.069
  push: 2  # speed gained per tick
  turn: 2  # degrees per tick
  kick: 2000  # the force on the ball, for one tick
  scatter: {x: 5, z: 0, sphere: 0, yaw: 10}

contacts:
  substeps: 4  # collision detection passes per tick
  ball_wall: {bounce: 0.8, friction: 0.6}
  ball_player: {bounce: 0.8, friction: 0.35}
  player_wall: {bounce: 0, friction: 0.35}
  player_player: {bounce: 0, friction: 0.1}
