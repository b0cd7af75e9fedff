"""Environment parameters, engine settings, the area count and scene statistics."""

import itertools

import pytest

from unity.academy import AVERAGE, HISTOGRAM, MOST_RECENT, SUM, Academy
from unity.rows import collect_steps, make_row, make_terminal_row
from unity.scenes import make_scripted_scene


def test_a_parameter_reaches_a_callback_after_every_scene_load(connect_editor):
    academy, physics_settings = Academy(), {}

    def simulate_reloading(seed):
        """Agents observe gravity. Each load restores its default, as in the example scenes."""
        terminal_rows = []
        for agent_id in itertools.count():
            physics_settings["gravity"] = 9.75
            academy.callbacks["gravity"] = lambda value: physics_settings.update(gravity=value)
            for _ in range(4):
                _ = yield [*terminal_rows, make_row(agent_id, physics_settings["gravity"])]
                terminal_rows = []
            terminal_rows = [make_terminal_row(agent_id, physics_settings["gravity"])]

    env, _ = connect_editor(simulate_reloading, {"academy": academy}, parameters={"gravity": 4.5})
    trajectory = collect_steps(env, 12)
    assert trajectory.last.sum() >= 2
    assert trajectory.obs[0].item() == 4.5
    # After a reload, Unity sends the first observation before Python can reply.
    assert (trajectory.obs[~trajectory.first] == 4.5).all()


def test_a_replicated_scene_has_num_areas_fields(connect_editor):
    academy = Academy()

    def replicate_areas(seed):
        rows = [make_row(area_index, group=0) for area_index in range(academy.num_areas)]
        return make_scripted_scene([rows])(seed)

    assert connect_editor(replicate_areas, {"academy": academy}, num_areas=5)[0].num_envs == 5


@pytest.mark.parametrize(
    ("requested_scale", "applied_scale", "expected_text"),
    [(0.5, 1, "1 (clamped from 0.5),"), (500, 100, "100 (clamped from 500),"), (7, 7, "7,")],
)
def test_the_description_reports_the_applied_time_scale(
    connect_editor, requested_scale, applied_scale, expected_text
):
    env, player = connect_editor(make_scripted_scene([[make_row(1)]]), time_scale=requested_scale)
    assert player.academy.settings["time_scale"] == applied_scale
    assert f"time scale {expected_text}" in env.description


def test_scene_statistics_become_metrics(connect_editor):
    academy = Academy()
    aggregation_methods = {
        "Mean": AVERAGE,
        "Latest": MOST_RECENT,
        "Goal/Sum": SUM,
        "Histogram": HISTOGRAM,
    }

    def record_statistics(seed):
        while True:
            actions = yield [make_row(1)]
            if isinstance(actions, dict):
                for statistic_name, method in aggregation_methods.items():
                    academy.record_statistic(statistic_name, sum(actions[1]), method)

    env, _ = connect_editor(record_statistics, {"academy": academy}, survey_steps=5)
    assert env.pop_metrics() == {}
    collect_steps(env, 2, action=1)
    collect_steps(env, 1, action=8)
    assert env.pop_metrics() == {
        "scene/Mean": 2,
        "scene/Latest": 4,
        "scene/Goal/Sum": 6,
        "scene/Histogram": 2,
    }
    assert env.pop_metrics() == {}
