import json

import numpy as np
import pytest
import yaml
from gymnasium import spaces

from envs.adapter_helpers import ENVS_MODULE, SMALL_RUN_OVERRIDES, make_stub_env
from marlkit import EntitySensor, ImageSensor


def observe_element(space, observation, **settings):
    """Return the sensors that the adapter declares for `space`, and its view of each."""
    env, view = make_stub_env(
        "ConstantObservationEnv", settings, space=space, observation=observation
    )
    role = env.teams[0].roles[0]
    return role.sensors, [tensor.numpy() for tensor in role.split_observation(view.obs[0, 0])]


def make_pixel_space(*shape):
    return spaces.Box(0, 255, shape, np.uint8, seed=0)


@pytest.mark.parametrize(
    ("space", "image_layout", "expected"),
    [
        (make_pixel_space(8, 6, 3), "auto", ImageSensor(3, 8, 6)),
        (make_pixel_space(3, 8, 6), "auto", ImageSensor(3, 8, 6)),
        (make_pixel_space(8, 6), "channels_last", ImageSensor(1, 8, 6)),
        (make_pixel_space(4, 8, 6, 3), "auto", ImageSensor(12, 8, 6)),
        (spaces.Box(0, 1, (5, 5, 9)), "auto", ImageSensor(9, 5, 5)),
        (spaces.Box(0, 1, (9, 5, 5)), "auto", ImageSensor(9, 5, 5)),
        (spaces.Box(0, 1, (5, 5, 9)), "channels_first", ImageSensor(5, 5, 9)),
        (spaces.Box(0, 1, (3, 8, 6)), "channels_last", ImageSensor(6, 3, 8)),
        (spaces.MultiBinary((3, 3, 2)), "auto", ImageSensor(2, 3, 3)),
        (spaces.Box(0, 1, (8, 6)), "auto", 48),
        (spaces.Box(0, 1, (1, 1, 6)), "auto", 6),
        (make_pixel_space(128), "auto", 128),
    ],
)
def test_the_sensor_is_recognised_from_the_space(space, image_layout, expected):
    sensors, _ = observe_element(space, space.sample(), image_layout=image_layout)
    assert sensors == (expected,)


def test_stacked_frames_become_channels_with_pixels_in_the_unit_range():
    space = make_pixel_space(2, 4, 5, 3)
    frames = space.sample()
    _, [image] = observe_element(space, frames)
    expected = [frames[frame, :, :, channel] / 255 for frame in range(2) for channel in range(3)]
    np.testing.assert_allclose(image, expected, rtol=1e-6)


def test_a_channels_first_grid_is_unchanged():
    space = spaces.Box(0, 30, (2, 4, 4), seed=0)
    grid = space.sample()
    np.testing.assert_array_equal(observe_element(space, grid)[1], [grid])


ENTITY_SPACE = spaces.Dict(kind=spaces.Discrete(2), position=spaces.Box(0, 9, (1,)))


@pytest.mark.parametrize(
    ("space", "entities", "expected_rows"),
    [
        (spaces.Sequence(spaces.Box(0, 9, (2,))), ([0, 0], [3, 4]), [[0, 0, 1], [3, 4, 1]]),
        (spaces.Sequence(spaces.Box(0, 9, (2,))), (), [[0, 0, 0]] * 2),
        (spaces.Sequence(spaces.Box(0, 9, (2,)), stack=True), np.ones((1, 2)), [[1] * 3, [0] * 3]),
        (spaces.Sequence(ENTITY_SPACE), [{"kind": 1, "position": [7]}], [[0, 1, 7, 1], [0] * 4]),
        (
            spaces.Sequence(ENTITY_SPACE, stack=True),
            {"kind": np.array([1, 0]), "position": np.array([[7], [8]])},
            [[0, 1, 7, 1], [1, 0, 8, 1]],
        ),
    ],
)
def test_each_entity_is_a_row_that_ends_with_a_presence_flag(space, entities, expected_rows):
    sensors, [rows] = observe_element(space, entities, max_entities=2)
    assert sensors == (EntitySensor(2, len(expected_rows[0])),)
    assert rows.tolist() == expected_rows


def test_a_dict_mixes_sensors_and_merges_adjacent_vectors():
    space = spaces.Dict(
        a=spaces.Discrete(2),
        b=spaces.Box(0, 9, (1,)),
        c=spaces.Tuple([make_pixel_space(2, 2, 1), spaces.Sequence(spaces.Box(0, 9, (1,)))]),
        d=spaces.Box(0, 9, (1,)),
    )
    observation = {"a": 1, "b": [5], "c": (np.full((2, 2, 1), 255), [[6]]), "d": [7]}
    sensors, views = observe_element(space, observation, max_entities=2)
    assert sensors == (3, ImageSensor(1, 2, 2), EntitySensor(2, 2), 1)
    assert [view.tolist() for view in views] == [[0, 1, 5], [[[1, 1]] * 2], [[6, 1], [0, 0]], [7]]


def test_flatten_observations_gives_the_vector_of_gymnasium():
    space = spaces.Dict(camera=make_pixel_space(4, 5, 3), tool=spaces.Discrete(2), seed=0)
    observation = space.sample()
    sensors, [vector] = observe_element(space, observation, flatten_observations=True)
    assert sensors == (62,)
    np.testing.assert_array_equal(vector, spaces.flatten(space, observation))


@pytest.mark.parametrize(
    ("dtype", "flatten_observations", "expected_size"),
    [(np.uint8, False, 6), (np.uint8, True, 48), (np.float32, False, 48)],
)
def test_a_state_that_is_a_rendered_frame_is_replaced_by_the_observations(
    dtype, flatten_observations, expected_size
):
    env, _ = make_stub_env(
        "StateMethodEnv",
        {"flatten_observations": flatten_observations},
        make_state=lambda _: np.zeros((4, 4, 3), dtype),
    )
    assert env.teams[0].state_size == expected_size


def test_a_run_stored_with_flattened_images_and_joint_actions_evaluates_and_resumes(
    marlkit, run_failing_command, tmp_path
):
    env_overrides = ["env=pettingzoo", f"env.id={ENVS_MODULE}:ImageEnv"]
    marlkit(
        *(*env_overrides, "env.flatten_observations=true", "env.max_joint_actions=5000"),
        *("learner=mappo", "critic=recurrent_v", "critic.width=8", *SMALL_RUN_OVERRIDES),
        *("chunk_length=4", "steps=12", "hydra.run.dir=run"),
    )
    evaluate_argv = ("evaluate", "run", "--json", "--trust")
    expected = marlkit(*evaluate_argv)

    path = tmp_path / "run" / "config.yaml"
    config = yaml.safe_load(path.read_text())
    for key in ("flatten_observations", "image_layout", "max_entities", "max_joint_actions"):
        del config["env"][key]
    path.write_text(yaml.safe_dump(config))
    assert marlkit(*evaluate_argv) == expected
    marlkit("resume", "run", "steps=40", "--trust")
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["steps"] >= 40

    # The sizes are equal, but the policy would receive its pixels in another order and range.
    message = run_failing_command(*evaluate_argv, "++env.flatten_observations=false")
    assert "ImageSensor" in message
