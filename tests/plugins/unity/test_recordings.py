"""Messages recorded from real players, compared with what `mlagents-envs` decodes."""

import marlkit_unity.schemas  # noqa: F401

# isort: split

import copy
import io

import numpy as np
import pytest
import torch
from google.protobuf.internal.decoder import _DecodeVarint32
from mlagents_envs.communicator_objects.agent_info_action_pair_pb2 import AgentInfoActionPairProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.demonstration_meta_pb2 import DemonstrationMetaProto
from mlagents_envs.rpc_utils import behavior_spec_from_proto, steps_from_proto

from unity.academy import Academy
from unity.mock_player import AgentInfo
from unity.scenes import make_scripted_scene

BRAIN_OFFSET = 33  # the byte offset of a recording's brain parameters
MAX_STEPS = 120


def read_recording(path):
    """Return the brain parameters and the first agent infos of a `.demo` file."""
    data, byte_offset = path.read_bytes(), 0

    def read_message(message_type):
        nonlocal byte_offset
        message_size, start_offset = _DecodeVarint32(data, byte_offset)
        byte_offset = start_offset + message_size
        return message_type.FromString(data[start_offset:byte_offset])

    step_count, byte_offset = read_message(DemonstrationMetaProto).number_steps, BRAIN_OFFSET
    brain_parameters = read_message(BrainParametersProto)
    pairs = [read_message(AgentInfoActionPairProto) for _ in range(min(step_count, MAX_STEPS))]
    return brain_parameters, [pair.agent_info for pair in pairs]


class SinglePngFile(io.BytesIO):
    """Replaces the file object of `mlagents-envs`, which lacks methods that Pillow 13 calls."""

    original_tell = io.BytesIO.tell


def decode_with_mlagents_envs(brain_parameters, info):
    """Return the spec and the steps. Release 0.28.0 requires images declared as [H, W, C]."""
    info = copy.deepcopy(info)
    for observation in info.observations:
        if observation.shape == [3, 84, 84]:
            observation.shape[:] = [84, 84, 3]
    spec = behavior_spec_from_proto(brain_parameters, info)
    return spec, steps_from_proto([info], spec)[info.done]


@pytest.mark.parametrize(
    ("recording_name", "package_version"),  # a recording has no handshake
    [
        *((name, "1.0.0") for name in ("Expert3DBall", "ExpertBasic", "ExpertHallway")),
        ("test", "1.0.0"),
        ("testdcvis", "1.0.0"),
        ("testhybridvis", "3.0.0-exp.1"),
    ],
)
def test_a_recording_replays_to_the_values_that_mlagents_envs_decodes(
    connect_editor, unity_assets, monkeypatch, recording_name, package_version
):
    monkeypatch.setattr("mlagents_envs.rpc_utils.OffsetBytesIO", SinglePngFile)
    brain_parameters, infos = read_recording(unity_assets / "recordings" / f"{recording_name}.demo")
    scene = make_scripted_scene([[AgentInfo(brain_parameters, info)] for info in infos])
    env, _ = connect_editor(scene, {"academy": Academy(package_version)})
    (team,), (view,) = env.teams, env.observe()
    role, action = team.roles[0], team.make_null_action(1).clamp(min=0)
    undelivered_reward = -infos[0].reward  # rewards from before the reset are discarded

    for info in infos[:-2]:
        spec, expected_steps = decode_with_mlagents_envs(brain_parameters, info)
        assert (role.continuous_size, role.branches) == tuple(spec.action_spec)
        sensor_pairs = zip(role.split_observation(view.obs[0]), expected_steps.obs, strict=True)
        for actual, expected in sensor_pairs:
            assert np.array_equal(torch.movedim(actual, 1, -1), expected)
        assert view.last.item() == info.done
        undelivered_reward += expected_steps.reward.item() - view.reward.item()
        assert view.first or undelivered_reward == pytest.approx(0, abs=1e-5)
        env.step([action])
