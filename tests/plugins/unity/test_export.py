"""Exported files, executed by onnxruntime with Unity's conventions, and by marlkit's importer."""

import onnx
import pytest
import torch

from marlkit import (
    RandomPolicy,
    TeamSpec,
    evaluate,
    open_policy,
)
from marlkit.storage import checkpoints
from marlkit_soccer.env import Soccer
from marlkit_unity import marlkit_command
from marlkit_unity.export import export_network
from unity.onnx_runtime import (
    GOALIE,
    STRIKER,
    TEAM,
    UnityRuntime,
    assert_matches_network,
    make_random_network,
    make_random_view,
)

NETWORK_SETTINGS = {
    "lstm": {},
    "gru": {"cell": "gru", "layers": ["elu", "tanh"]},
    "mlp": {"cell": None, "layers": ["relu", "linear"]},
    "memoryless": {"cell": None, "previous_action": False},
    "lstm without actions": {"previous_action": False},
    "normalised": {"normalise_observations": True},
    "slots": {"identity": "slot"},
    "separate": {"cell": "gru", "shared": False},
}


@pytest.mark.parametrize(
    ("network_name", "greedy"), [*((name, False) for name in NETWORK_SETTINGS), ("gru", True)]
)
def test_both_runtimes_give_the_networks_probabilities(tmp_path, network_name, greedy):
    network = make_random_network(greedy=greedy, **NETWORK_SETTINGS[network_name])
    one_file_per_role = len(export_network(network, tmp_path)) == 2
    file_stems = (
        ["Striker", "Goalie", "Striker"]
        if one_file_per_role
        else ["Striker_0", "Goalie", "Striker_1"]
    )
    assert one_file_per_role == (network_name not in ("slots", "separate"))
    assert_matches_network(tmp_path, file_stems, network)


def test_a_file_follows_unitys_contract(tmp_path):
    export_network(make_random_network(), tmp_path)
    runtime = UnityRuntime(tmp_path / "Striker.onnx", STRIKER)
    assert {name: array.shape[1:] for name, array in runtime.inputs.items()} == {
        "obs_0": (5,),
        "obs_1": (3,),
        "action_masks": (8,),
        "recurrent_in": (1, 2 * 16 + 18),
    }
    outputs = runtime.run()  # Unity's loader runs it once on zeros, mask included
    constant_names = ["version_number", "memory_size", "discrete_action_output_shape"]
    assert [outputs[name].tolist() for name in constant_names] == [[3], [50], [[3, 2, 3]]]
    assert {outputs[name].dtype for name in constant_names} == {torch.float32}
    assert outputs["discrete_actions"].dtype == torch.int64
    assert outputs["probs"].isfinite().all()
    assert onnx.load(tmp_path / "Striker.onnx").opset_import[0].version == 9


def test_a_deterministic_export_stores_the_executed_action(tmp_path):
    export_network(make_random_network(), tmp_path, deterministic=True)
    view, masks = make_random_view(TEAM)
    outputs = UnityRuntime(tmp_path / "Goalie.onnx", GOALIE).run(view.obs[:, 1], masks[1])
    stored_action = outputs["recurrent_out"][:, :, -5:].argmax(2)
    assert (stored_action == outputs["deterministic_discrete_actions"]).all()
    assert (stored_action == outputs["discrete_actions"]).all()


def test_the_command_exports_a_policy_with_identical_episodes(tmp_path, capsys):
    env = Soccer(num_envs=32, max_steps=60)
    checkpoints.write_checkpoint(tmp_path / "team.pt", make_random_network(env.teams[0]), step=0)
    marlkit_command().run([str(tmp_path / "team.pt"), "--out", str(tmp_path / "unity")])
    assert "sized 7" in capsys.readouterr().out
    original_columns, exported_columns = (
        evaluate(env, [open_policy(tmp_path / name, env, 0), RandomPolicy()], episodes=64).columns
        for name in ("team.pt", "unity")
    )
    assert len(set(original_columns["length"])) > 3
    assert exported_columns["length"].tolist() == original_columns["length"].tolist()


def test_the_command_exports_either_team_of_a_co_trained_run(marlkit, tmp_path):
    networks = [make_random_network(TeamSpec((role,)), cell=None) for role in (STRIKER, GOALIE)]
    checkpoints.write_checkpoint(tmp_path / "teams.pt", dict(enumerate(networks)), step=0)
    assert "Goalie.onnx" in marlkit("export", "teams.pt", "--team", 1, "--out", "models")
    assert "Striker.onnx" in marlkit("export", "teams.pt", "--out", "models")
    for network, file_stem in zip(networks, ["Striker", "Goalie"], strict=True):
        assert_matches_network(tmp_path / "models", [file_stem], network)


@pytest.mark.parametrize("network_name", ["lstm", "gru", "mlp", "lstm without actions"])
def test_an_episode_in_unity_starts_from_a_zero_state(tmp_path, network_name):
    export_network(make_random_network(**NETWORK_SETTINGS[network_name]), tmp_path)
    runtime = UnityRuntime(tmp_path / "Goalie.onnx", GOALIE)
    view, masks = make_random_view(TEAM)
    # Unity runs a finished agent with zero observations and state, and stores the output state.
    assert not runtime.run(0 * view.obs[:, 1], masks[1])["recurrent_out"].any()
    for obs in (view.obs[:, 1], 0 * view.obs[:, 1]):
        assert runtime.run(obs, masks[1])["recurrent_out"].any(2).all()


def test_an_observation_with_a_large_offset_passes_verification(tmp_path):
    network = make_random_network(normalise_observations=True)
    network.normaliser.shift += 1e5
    assert len(export_network(network, tmp_path)) == 2
