"""Cameras, grids and buffers."""

import numpy as np
import pytest

from marlkit import EntitySensor, ImageSensor, MarlkitError
from unity.academy import Academy
from unity.mock_player import make_brain, make_info
from unity.observations import (
    encode_png,
    make_buffer_observation,
    make_float_observation,
    make_image_observation,
)
from unity.rows import BLUE, collect_steps, make_row
from unity.scenes import make_scripted_scene


def make_image(channels, seed=0):
    return np.random.default_rng(seed).integers(256, size=(channels, 4, 5), dtype=np.uint8)


def make_sensor_scene(*observations):
    """Return a scene whose agent 7 sends one of `observations` on each step."""
    return make_scripted_scene([[make_info(BLUE, 7, {"Eye": value})] for value in observations])


@pytest.mark.parametrize(
    "package_version", ["1.0.0-preview", "2.3.0-exp.3", "3.0.0-exp.1", "4.0.0", "4.0.1", "10.0.0"]
)
def test_images_are_channels_first_in_every_package_version(connect_editor, package_version):
    image = make_image(3)
    sensors = {
        "Floats": make_image_observation(image, package_version, compressed=False),
        "Png": make_image_observation(image, package_version),
        "Vector": [7],
    }
    scene = make_scripted_scene([[make_info(BLUE, 1, sensors)]])
    env, _ = connect_editor(scene, {"academy": Academy(package_version)})
    (team,), (view,) = env.teams, env.observe()
    assert team.roles[0].sensors == (ImageSensor(3, 4, 5), ImageSensor(3, 4, 5), 1)
    assert team.state_size == view.state.numel() == 0
    expected_values = [*image.ravel() / 255, *image.ravel() / 255, 7]
    assert view.obs.flatten().tolist() == pytest.approx(expected_values)


@pytest.mark.parametrize(("channels", "stack_size"), [(1, 1), (5, 1), (2, 2), (8, 2), (12, 4)])
def test_concatenated_pngs_decode_to_the_declared_channels(connect_editor, channels, stack_size):
    first_image = make_image(channels)
    frame_channels = channels // stack_size
    second_image = np.concatenate([first_image[frame_channels:], make_image(frame_channels, 1)])
    images = [first_image, second_image]
    observations = [make_image_observation(image, stack_size=stack_size) for image in images]
    trajectory = collect_steps(connect_editor(make_sensor_scene(*observations))[0], 1)
    assert np.allclose(trajectory.obs.flatten(), np.ravel(images) / 255)


@pytest.mark.parametrize(
    ("channel_mapping", "source_channels"),
    [([], [[0, 1, 2]]), ([1, -1, 0], [[2], [0]]), ([0, 1, 0], [[0, 2], [1]])],
)
def test_a_channel_mapping_reorders_averages_and_discards(
    connect_editor, channel_mapping, source_channels
):
    image = make_image(3)
    observation = make_image_observation(image)
    observation.shape[0] = len(source_channels)
    observation.compressed_channel_mapping[:] = channel_mapping
    env, _ = connect_editor(make_sensor_scene(observation))
    expected_image = [image[channels].mean(0) / 255 for channels in source_channels]
    assert np.allclose(env.observe()[0].obs.flatten(), np.ravel(expected_image))


def flip_bit(data, index):
    return data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :]


@pytest.mark.parametrize(
    ("corrupt_data", "error_pattern"),
    [
        (lambda data: b"", "a corrupt PNG"),
        (lambda data: data[:-20], "a corrupt PNG"),
        (lambda data: data[1:], "a corrupt PNG"),
        (lambda data: flip_bit(data, 60), "a corrupt PNG"),
        (
            lambda data: encode_png(make_image(3)[:, :2]),
            r"a PNG .* \(5, 2\), instead of .*\(5, 4\)",
        ),
    ],
)
def test_a_corrupt_png_names_its_agent_and_sensor(connect_editor, corrupt_data, error_pattern):
    observations = [make_image_observation(make_image(3)) for _ in range(2)]
    observations[1].compressed_data = corrupt_data(observations[1].compressed_data)
    env, _ = connect_editor(make_sensor_scene(*observations))
    with pytest.raises(MarlkitError, match=f"'Eye' of agent 7 of Kicker sent {error_pattern}"):
        collect_steps(env, 1)


def test_a_png_with_too_few_channels_is_refused(connect_editor):
    observation = make_image_observation(make_image(3))
    observation.shape[0] = 4
    with pytest.raises(MarlkitError, match=r"'Eye' of agent 7 .* 3 channels.* the declared 4"):
        connect_editor(make_sensor_scene(observation))


def test_a_buffer_is_an_entity_sensor(connect_editor):
    rows = np.array([[1, 2], [3, 4], [0, 0]])
    env, _ = connect_editor(make_sensor_scene(make_buffer_observation(rows)))
    (role,) = env.teams[0].roles
    assert role.sensors == (EntitySensor(3, 2),)
    assert role.split_observation(env.observe()[0].obs[0, 0])[0].tolist() == rows.tolist()


@pytest.mark.parametrize("shape", [(2, 3), (2, 2, 2, 2), (0, 2, 2)])
def test_an_unsupported_sensor_is_refused_by_name(connect_editor, shape):
    scene = make_sensor_scene(make_float_observation(np.zeros(shape)))
    with pytest.raises(MarlkitError, match="sensor 'Eye' of Kicker has the unsupported shape"):
        connect_editor(scene)


def test_an_ignored_behavior_is_not_decoded_and_receives_no_actions(connect_editor):
    sensors = {"Matrix": make_float_observation(np.zeros((2, 3)))}
    scripted_row = make_info(make_brain("Scripted?team=5", [2]), 9, sensors)
    messages = [[make_row(1, 10), scripted_row], [scripted_row], [make_row(1, 11, reward=1)]]
    env, player = connect_editor(make_scripted_scene(messages), ignored_behaviors=["Scripted"])
    trajectory = collect_steps(env, 1, action=26)
    assert [role.name for team in env.teams for role in team.roles] == ["Kicker"]
    assert trajectory.obs.flatten().tolist() == [10, 11]
    assert player.received_actions == [{1: (2, 2, 2), 9: ()}, {9: ()}]
