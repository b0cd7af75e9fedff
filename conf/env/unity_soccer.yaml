# The thesis's 3v3 game: Unity's 2019 soccer scene, with a second striker per team.
# x runs along the pitch and z across it. A tick is 0.02 s. docs/soccer.md explains every setting.
_target_: marlkit_soccer.factory.soccer
game: unity_soccer
state: full  # the critic input; or "observations", concatenated over the team, as in a Unity build

build: null  # a Unity player's path, or "editor", to use instead of the simulator
unity: {players: 1, window: false, time_scale: null, parameters: {}}  # or any key of unity.yaml

max_steps: 600
ticks_per_step: 5

roster:  # kick-off positions in each team's frame, in which its own goal is at -x
  blue: &team
    - {role: striker, x: -7}
    - {role: striker, x: -7}
    - {role: goalie, x: -13}
  purple: *team

roles:
  striker:
    actions: [[nothing, forward, back, turn_right, turn_left, left, right]]
    forward: 1  # multipliers of player.push
    sideways: 0.75
    always_kicks: false  # otherwise only while moving forward
    sensors: [eyes]
    tags: &tags [ball, own_goal, other_goal, wall, teammate, opponent]
    rewards: {score: 1, concede: -0.1, step: -0.001, time_cost: 0}
  goalie:
    actions: [[nothing, forward, back, right, left]]
    forward: 1
    sideways: 1
    always_kicks: false
    sensors: [eyes]
    tags: *tags
    rewards: {score: 0.1, concede: -1, step: 0.001, time_cost: 0}

rays:
  length: 20
  radius: 0.5
  distance_needs_tag: true  # a miss, or a hit without a listed tag, has distance 0
  sensors:  # angles in degrees clockwise from the heading; heights above the player's centre
    eyes: {angles: [90, 45, 0, -45, -90, -20, 20], heights: [0, 1], stack: 1}

pitch:
  half_length: 15
  half_width: 7.6
  corner: 0  # the length of side wall that each diagonal corner wall replaces
  ramp_width: 1.5  # a ball within this distance of a wall accelerates away from it
  ramp_push: 0.03  # the speed that it gains per tick
  goal_half_width: 4.45
  goal_line: 14.87
  net_back: null  # no nets: the goals are solid, and any contact with the ball scores
  blue_goal_wall: null

zones:  # invisible planes at +-x, each of which blocks one role
  enabled: true
  block_rays: true
  planes: {striker: 10.5, goalie: 9}

ball:
  radius: 0.88
  mass: 4
  drag: 0.4  # Unity's 0.1, plus the effect of angular drag on a rolling ball
  angular_drag: 1
  floor_friction: 0  # speed lost per tick
  below_players: 0.12  # the height of the players' centres above the ball's, used by rays
  scatter: {x: 0, z: 0, sphere: 2}  # at kick-off: uniform in +-x and +-z, plus uniform in a sphere

player:
  radius: 1
  mass: 50
  drag: 3
  floor_friction: 0.118
  push: 2  # speed gained per tick
  turn: 2  # degrees per tick
  kick: 2000  # the force on the ball, for one tick
  scatter: {x: 0, z: 0, sphere: 2, yaw: 0}

contacts:
  substeps: 2  # collision detection passes per tick
  ball_wall: {bounce: 0.75, friction: 0.6}
  ball_player: {bounce: 0, friction: 0}
  player_wall: {bounce: 0.75, friction: 0.6}
  player_player: {bounce: 0, friction: 0.6}
