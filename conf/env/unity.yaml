# A Unity ML-Agents scene, in a build or in the Editor: see docs/unity.md.
_target_: marlkit_unity.env.UnityEnv
build: null  # the build's executable or directory, or `editor`
players: 1  # copies of the build that run concurrently
num_areas: 16  # areas per player, if the scene has a Training Area Replicator
window: false  # show Unity's window, at normal speed
time_scale: null  # 20, or 1 with a window
graphics: null  # whether the build gets a graphics device; null: only if it has a camera
parameters: {}  # Environment Parameters: +env.parameters.NAME=VALUE, a sampler or a curriculum
ignored_behaviors: []  # Behavior Names whose agents are neither observed nor controlled
arguments: []  # additional command-line arguments for the build
fields: null  # inferred from agent groups; set it if teammates have no group
max_sensors: null  # keep only each agent's first max_sensors observations
survey_steps: 20  # decisions observed at start-up, to discover all agents
timeout: null  # seconds to wait for Unity: 60 for a build, 600 for the Editor
host: 127.0.0.1
port: 5004  # for the Editor; builds use free ports
