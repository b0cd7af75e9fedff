"""Training from the command line, through the mock player's socket.

`benchmarks/unity_scenes.py` trains in every example scene, and with every action and sensor type.
"""

import json
import sys
from functools import partial
from pathlib import Path

import pytest

from marlkit import RandomPolicy, evaluate, load_network, open_policy
from marlkit.storage.metrics_csv import read_metrics
from unity.cue_task import BehaviorSpec, Buffer, Camera, SceneSpec, simulate_cue_task
from unity.example_scenes import EXAMPLE_SCENES, MATCH3_SCRIPTED_NAMES, simulate_example
from unity.mock_player import make_build
from unity.scenes import simulate_parameter_episodes

RUN_OVERRIDES = ["env=unity", "network=mlp", "threads=1", "tracker=none", "hydra.run.dir=run"]


@pytest.fixture
def start_scene(start_editor):
    """Start a mock Editor, and return the overrides that connect to it."""
    return lambda scene: ["env.build=editor", f"env.port={start_editor(scene)[0]}"]


def read_final_return():
    return json.loads(Path("run/summary.json").read_text())["evaluation"]["return"]


@pytest.mark.parametrize(
    ("scene_name", "expected_shape"),
    [
        ("DungeonEscape", (12, 3, 371)),
        ("WallJump", (24, 1, 444)),
        ("Visual3DBall", (8, 1, 12 * 84 * 84)),
        ("Match3", (3, 2, 648)),
    ],
)
def test_an_example_scene_is_mapped_to_fields_and_episodes(
    connect_editor, scene_name, expected_shape
):
    ignored_behaviors = MATCH3_SCRIPTED_NAMES if scene_name == "Match3" else []
    scene = partial(simulate_cue_task, scene=EXAMPLE_SCENES[scene_name])
    env, _ = connect_editor(scene, ignored_behaviors=ignored_behaviors)
    assert env.observe()[0].obs.shape == expected_shape
    results = evaluate(env, [RandomPolicy()], episodes=2 * env.num_envs)
    assert set(results.columns["length"]) == {4}


def test_a_team_and_its_export_learn_hybrid_actions_from_a_camera(
    marlkit, start_scene, connect_editor
):
    behavior = BehaviorSpec("Guesser", 32, [Camera((3, 6, 8)), Buffer((2, 2))], (3,), 1, True)
    scene = partial(simulate_cue_task, scene=SceneSpec([behavior]))
    learner_overrides = ["learner=mappo", "steps=4000", "chunk_length=5", "network.width=32"]
    marlkit(*RUN_OVERRIDES, *start_scene(scene), *learner_overrides)
    marlkit("export", "run", "--out", "onnx")
    env, _ = connect_editor(scene)
    export_results = evaluate(env, [open_policy("onnx", env, 0)], episodes=32)
    # A policy that learns only the discrete or only the continuous action gets at most 3.
    assert min(read_final_return(), export_results.means()["return"]) > 3.3


def test_the_default_learner_refuses_continuous_actions(run_failing_command, start_scene):
    scene = partial(simulate_example, name="3DBall")
    message = run_failing_command(*RUN_OVERRIDES, *start_scene(scene))
    assert "3DBall" in message
    assert "learner=mappo" in message


def test_a_curriculum_is_logged_resumed_and_evaluated_at_its_last_lesson(marlkit, start_editor):
    lessons = [
        f"{{value:{value},completion_criteria:{{threshold:0,min_lesson_length:10}}}}"
        for value in (1, 2, 3)
    ]
    curriculum = f"+env.parameters.mass.curriculum=[{','.join(lessons)},{{value:9}}]"
    overrides = [
        curriculum,
        "chunk_length=8",
        "log_every=1",
        "episodes=2",
        "learner.decay_steps=99",
    ]
    port, _ = start_editor(simulate_parameter_episodes)
    marlkit(*RUN_OVERRIDES, "env.build=editor", f"env.port={port}", *overrides, "steps=16")
    assert read_final_return() == 9
    start_editor(simulate_parameter_episodes, port)
    marlkit("resume", "run", "steps=32")
    rows = [row for row in read_metrics(Path("run/metrics.csv")) if "lesson/mass" in row]
    # A rollout has four episodes, so a lesson lasts three. Its last episode may be in progress.
    assert [row["lesson/mass"] for row in rows] == [0, 0, 1, 1, 1, 2, 2, 2]
    assert [row["return"] for row in rows] == [1, 1, 1, 1.75, 2, 2, 2.75, 3]


@pytest.mark.skipif(sys.platform == "win32", reason="the mock player is a #! script")
def test_a_run_is_saved_when_its_player_crashes(run_failing_command, tmp_path):
    build_path = make_build(tmp_path / "Crash.x86_64", crash_after=50)
    message = run_failing_command(*RUN_OVERRIDES, f"env.build={build_path}", "chunk_length=8")
    assert "exited while connected" in message
    assert load_network("run").team.roles[0].name == "Guesser"
