"""The agents, observations and actions of ML-Agents' example scenes, presenting the cue task."""

from unity.cue_task import BehaviorSpec, Buffer, Camera, Grid, SceneSpec, simulate_cue_task

SOCCER_GAMES = {"SoccerTwos": "soccer_twos", "StrikersVsGoalie": "strikers_vs_goalie"}
MATCH3_VECTORS = [432, 216]
MATCH3_BOARDS = [
    Grid((6, 9, 8), "Match3 Sensor (cells)"),
    Grid((3, 9, 8), "Match3 Sensor (special)"),
]
MATCH3_SCRIPTED_NAMES = ["Match3SimpleHeuristic", "Match3SmartHeuristic"]
EXAMPLE_SCENES = {
    "Basic": SceneSpec([BehaviorSpec("Basic", 1, [20], (3,))], reloads=True),
    "Hallway": SceneSpec([BehaviorSpec("Hallway", 16, [105, 3], (5,))]),
    "PushBlock": SceneSpec([BehaviorSpec("PushBlock", 32, [105, 105], (7,))]),
    "Pyramids": SceneSpec([BehaviorSpec("Pyramids", 16, [56, 56, 56, 4], (5,))]),
    "DungeonEscape": SceneSpec(
        [BehaviorSpec("DungeonEscape", 36, [10, 360, 1], (7,))], group_size=3, disables_agents=True
    ),
    "WallJump": SceneSpec(
        [BehaviorSpec("SmallWallJump", 24, [210, 210, 24], (3, 3, 3, 2), other_name="BigWallJump")]
    ),
    "3DBall": SceneSpec([BehaviorSpec("3DBall", 12, [8], (), 2)]),
    "3DBallHard": SceneSpec([BehaviorSpec("3DBallHard", 12, [27, 18], (), 2)]),
    "Crawler": SceneSpec([BehaviorSpec("Crawler", 10, [126, 32], (), 20)]),
    "Walker": SceneSpec([BehaviorSpec("Walker", 10, [243], (), 39)]),
    "Worm": SceneSpec([BehaviorSpec("Worm", 10, [64], (), 9)]),
    "PushBlockWithInput": SceneSpec([BehaviorSpec("PushBlock", 32, [105, 105], (2,), 2)]),
    "PushBlockCollab": SceneSpec(
        [BehaviorSpec("PushBlockCollab", 12, [Grid((6, 20, 20)), 10], (7,))], group_size=3
    ),
    "FoodCollector": SceneSpec(
        [BehaviorSpec("GridFoodCollector", 20, [Grid((5, 40, 40))], (2,), 3)]
    ),
    "VisualFoodCollector": SceneSpec(
        [BehaviorSpec("VisualFoodCollector", 8, [Camera((3, 84, 84)), 1], (2,), 3)]
    ),
    "Visual3DBall": SceneSpec(
        [BehaviorSpec("Visual3DBall", 8, [Camera((12, 84, 84), stack_size=4)], (), 2)]
    ),
    "GridWorld": SceneSpec(
        [BehaviorSpec("GridWorld", 9, [Camera((3, 64, 84)), 2], (5,), masked=True)]
    ),
    "GridWorldColab": SceneSpec(
        [BehaviorSpec("GridWorld", 9, [Camera((3, 64, 84))], (5,), masked=True)]
    ),
    "Match3": SceneSpec(
        [
            BehaviorSpec("Match3VectorObs", 3, MATCH3_VECTORS, (127,), masked=True),
            BehaviorSpec("Match3VisualObs", 3, MATCH3_BOARDS, (127,), masked=True),
            *(
                BehaviorSpec(name, 3, MATCH3_VECTORS, (127,), masked=True, scripted=True)
                for name in MATCH3_SCRIPTED_NAMES
            ),
        ]
    ),
    "Sorter": SceneSpec([BehaviorSpec("Sorter", 8, [Buffer((20, 23)), 10, 8], (3, 3, 3))]),
}
# One small scene for each type of action and of sensor.
CUE_SCENES = {
    name: SceneSpec([BehaviorSpec("Guesser", 32, *spaces)], needs_graphics=name == "camera")
    for name, spaces in {
        "discrete": ([4], (3, 3)),
        "continuous": ([4], (), 2),
        "hybrid": ([4], (3,), 2),
        "per_branch": ([4], (6,) * 5, 0, True),
        "camera": ([Camera((3, 20, 24)), 2], (3,)),
        "stacked_camera": ([Camera((2, 20, 24), stack_size=2)], (3,)),
        "uncompressed_camera": ([Camera((3, 8, 12), compressed=False)], (3,)),
        "grid": ([Grid((5, 10, 10))], (3,)),
        "buffer": ([Buffer((4, 3)), 2], (3,)),
    }.items()
}


def simulate_example(seed, academy, name):
    """Run an entry of `EXAMPLE_SCENES`, `CUE_SCENES` or `SOCCER_GAMES`."""
    if name in SOCCER_GAMES:
        from unity.soccer_scene import simulate_soccer  # imports torch

        return simulate_soccer(seed, SOCCER_GAMES[name], max_steps=20)
    return simulate_cue_task(seed, academy, (EXAMPLE_SCENES | CUE_SCENES)[name])
