"""Parameter samplers and curricula."""

import statistics

import pytest
from pydantic import TypeAdapter

from marlkit import MarlkitError
from marlkit_unity.curriculum import LessonSchedule
from marlkit_unity.env import UnityEnv
from marlkit_unity.parameters import Parameters
from unity.rows import collect_steps
from unity.scenes import simulate_parameter_episodes


def make_sampler(sampler_type, **settings):
    return {"sampler_type": sampler_type, "sampler_parameters": settings}


def make_curriculum(*criteria):
    """Return lessons whose values are their indices."""
    lessons = [{"value": i, "completion_criteria": entry} for i, entry in enumerate(criteria)]
    return {"curriculum": [*lessons, {"name": "Final", "value": len(criteria)}]}


def make_schedule(**parameters):
    schedule = LessonSchedule(TypeAdapter(Parameters).validate_python(parameters))
    schedule.is_active = True
    return schedule


def test_samplers_follow_their_distributions_although_the_scene_reloads(connect_editor):
    parameters = {
        "mass": make_sampler("uniform", min_value=2, max_value=3),
        "scale": make_sampler("gaussian", mean=10, st_dev=2),
        "drag": make_sampler("multirangeuniform", intervals=[[0, 1], [5, 8]]),
    }
    env, player = connect_editor(simulate_parameter_episodes, parameters=parameters)
    masses = collect_steps(env, 20).obs[::2].flatten().tolist()
    assert len(set(masses)) == 11
    assert 2 <= min(masses) < max(masses) <= 3
    scales, drags = (
        [player.academy.get_with_default(name, -1) for _ in range(1000)]
        for name in ("scale", "drag")
    )
    assert (statistics.mean(scales), statistics.stdev(scales)) == pytest.approx((10, 2), abs=0.3)
    assert {int(drag) for drag in drags} == {0, 5, 6, 7}

    for seed, is_repeated in ((0, True), (1, False)):
        env.reset(seed)
        assert (collect_steps(env, 20).obs[::2].flatten().tolist() == masses) == is_repeated


def test_a_progress_lesson_waits_for_its_threshold_and_its_episodes():
    schedule = make_schedule(
        mass=make_curriculum(
            {"measure": "progress", "threshold": 0.1},
            {
                "measure": "progress",
                "threshold": 0.2,
                "min_lesson_length": 10,
                "require_reset": True,
            },
        )
    )
    results = [
        (schedule.update(progress, 0.0, episode_count), schedule.get_metrics()["lesson/mass"])
        for progress, episode_count in [(0.1, 50), (0.3, 0), (0.4, 9), (0.5, 1), (0.9, 50)]
    ]
    assert results == [(False, 0), (False, 1), (False, 1), (True, 2), (False, 2)]


@pytest.mark.parametrize(
    ("signal_smoothing", "expected_indices"), [(False, [0, 0, 0, 1, 1]), (True, [0, 0, 0, 0, 1])]
)
def test_a_reward_lesson_averages_recent_episodes(signal_smoothing, expected_indices):
    criteria = {"threshold": -1, "min_lesson_length": 4, "signal_smoothing": signal_smoothing}
    schedule, lesson_indices = make_schedule(mass=make_curriculum(criteria)), []
    # The means of the latest four or more episodes are undefined, -2, -5, -0.5 and 0.
    for mean_return, episode_count in [(0, 3), (-8, 1), (-4, 3), (3, 3), (0, 4)]:
        restored_schedule = make_schedule(mass=make_curriculum(criteria))
        restored_schedule.load_state_dict(schedule.state_dict())
        schedule = restored_schedule
        schedule.update(0.5, mean_return, episode_count)
        lesson_indices.append(schedule.get_values()["mass"].value)
    assert lesson_indices == expected_indices


@pytest.mark.parametrize(
    ("parameter", "error_pattern"),
    [
        ("heavy", r"parameters\.mass\.value='heavy'"),
        (make_sampler("normal", mean=1), "parameters.mass=.* one of constant, uniform, gaussian"),
        (make_sampler("uniform", max=2), "has no setting 'parameters.mass.max'"),
        (make_sampler("uniform", min_value=2), "min_value is greater than max_value"),
        (make_sampler("multirangeuniform", intervals=[[2, 1]]), "min < max"),
        ({"curriculum": [{"value": 1}, {"value": 2}]}, "needs completion_criteria"),
        (make_curriculum({}), "parameters.mass.curriculum.0.completion_criteria.threshold"),
        (make_curriculum({"measure": "progress", "threshold": 50}), "between 0 and 1"),
    ],
)
def test_an_invalid_parameter_is_refused_before_a_launch(parameter, error_pattern):
    with pytest.raises(MarlkitError, match=error_pattern):
        UnityEnv(1, "missing_build", parameters={"mass": parameter})
