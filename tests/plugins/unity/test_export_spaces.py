"""Export of continuous, hybrid and per-branch actions, and of image and entity sensors."""

import onnx
import pytest
import torch

from marlkit import EntitySensor, ImageSensor, MarlkitError, Role, TeamSpec
from marlkit.runtime.precision import use_precision
from marlkit_unity import marlkit_load_policy
from marlkit_unity.export import export_network, format_behavior_parameters
from unity.onnx_runtime import (
    BATCH,
    STRIKER,
    UnityRuntime,
    assert_matches_network,
    assert_matches_outputs,
    make_random_network,
    make_random_view,
    read_action,
)

BALL, ARM = Role("Ball", (8,), (), 2), Role("Arm", (3,), (), 4)
COLLECTOR = Role("Collector", (ImageSensor(2, 12, 9), 3), (2, 3), 3)
SORTER = Role("Sorter", (2, EntitySensor(5, 4), 3), (3, 2, 4))
CAMERA = Role("Camera", (ImageSensor(3, 41, 44),), (), 1)
CASES = {
    "continuous": (TeamSpec((BALL, ARM)), {}),
    "continuous without memory": (TeamSpec((CAMERA,)), {"cell": None, "previous_action": False}),
    "hybrid": (TeamSpec((COLLECTOR, BALL)), {"normalise_observations": True}),
    "empty sensors": (TeamSpec((Role("Empty", (0, 3, 0), (2,)),)), {}),
    "per-branch": (TeamSpec((SORTER, STRIKER), per_branch=True), {"cell": "gru"}),
    "hybrid per-branch": (
        TeamSpec((SORTER, COLLECTOR, BALL), per_branch=True),
        {"shared": False, "normalise_observations": True},
    ),
}
# From the table of supported operators in the manual of Sentis, which Unity's runtime uses.
SENTIS_OPERATORS = {
    *("Abs", "Add", "ArgMax", "Cast", "Clip", "Concat", "Constant", "ConstantOfShape", "Conv"),
    *("Div", "Equal", "Exp", "Flatten", "Gather", "Gemm", "Greater", "Identity", "Log", "MatMul"),
    *("Max", "Min", "Mul", "Multinomial", "Pow", "RandomNormalLike", "ReduceMean", "ReduceSum"),
    *("Relu", "Reshape", "Shape", "Sigmoid", "Slice", "Softmax", "Sqrt", "Squeeze", "Sub", "Tanh"),
    *("Transpose", "Unsqueeze"),
}


def get_signatures(values):
    """Return each graph input's or output's shape, followed by its element type."""
    return {
        value.name: (
            *(axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim),
            onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type),
        )
        for value in values
    }


@pytest.mark.parametrize("case_name", CASES)
def test_both_runtimes_give_the_networks_distribution(tmp_path, case_name):
    team, settings = CASES[case_name]
    network = make_random_network(team, **settings)
    for path in export_network(network, tmp_path):
        model = onnx.load(path)
        assert model.opset_import[0].version == 9
        assert {node.op_type for node in model.graph.node} <= SENTIS_OPERATORS
    assert_matches_network(tmp_path, [role.name for role in team.roles], network, tolerance=1e-4)


def test_hybrid_and_continuous_files_follow_unitys_contract(tmp_path):
    network = make_random_network(TeamSpec((COLLECTOR, BALL)), cell=None)
    with use_precision("bf16"):  # as in a callback during training
        export_network(network, tmp_path)
    graph = onnx.load(tmp_path / "Collector.onnx").graph
    assert get_signatures(graph.input) == {
        "obs_0": ("batch", 2, 12, 9, "FLOAT"),
        "obs_1": ("batch", 3, "FLOAT"),
        "action_masks": ("batch", 5, "FLOAT"),
        "recurrent_in": ("batch", 1, 6 + 3, "FLOAT"),
    }
    discrete_outputs = {
        "discrete_actions": ("batch", 2, "INT64"),
        "deterministic_discrete_actions": ("batch", 2, "INT64"),
        "discrete_action_output_shape": (1, 2, "FLOAT"),
    }
    other_outputs = {
        "version_number": (1, "FLOAT"),
        "memory_size": (1, "FLOAT"),
        "recurrent_out": ("batch", 1, 6 + 3, "FLOAT"),
        "continuous_actions": ("batch", 3, "FLOAT"),
        "deterministic_continuous_actions": ("batch", 3, "FLOAT"),
        "continuous_action_output_shape": (1, "FLOAT"),
    }
    assert get_signatures(graph.output) == discrete_outputs | other_outputs
    outputs = UnityRuntime(tmp_path / "Collector.onnx", COLLECTOR).run()  # as Unity's loader does
    assert outputs["continuous_action_output_shape"].tolist() == [3]
    assert outputs["discrete_action_output_shape"].tolist() == [[2, 3]]
    assert outputs["memory_size"].tolist() == [6 + 3]
    assert not outputs["recurrent_out"].any()

    graph = onnx.load(tmp_path / "Ball.onnx").graph
    assert get_signatures(graph.input).keys() == {"obs_0", "recurrent_in"}
    assert get_signatures(graph.output).keys() == other_outputs.keys()
    descriptions = [
        " ".join(format_behavior_parameters(network, slot, False).split()) for slot in (0, 1)
    ]
    assert "2x12x9, 3 (by sensor" in descriptions[0]
    assert "Continuous Actions: 2 Discrete Branches: 0 Behavior" in descriptions[1]


def test_a_deterministic_export_executes_and_stores_the_mean(tmp_path):
    team = TeamSpec((BALL,))
    export_network(make_random_network(team), tmp_path, deterministic=True)
    view, _ = make_random_view(team)
    outputs = UnityRuntime(tmp_path / "Ball.onnx", BALL).run(view.obs[:, 0])
    assert torch.equal(outputs["continuous_actions"], outputs["deterministic_continuous_actions"])
    assert torch.equal(outputs["continuous_actions"], outputs["recurrent_out"][:, 0, -2:])


def test_a_per_branch_file_plays_joint_actions_but_not_the_reverse(tmp_path):
    joint_team, per_branch_team = TeamSpec((STRIKER,)), TeamSpec((STRIKER,), per_branch=True)
    export_network(make_random_network(per_branch_team), tmp_path)
    policy = marlkit_load_policy(tmp_path, joint_team)
    runtime = UnityRuntime(tmp_path / "Striker.onnx", STRIKER)
    action, memory = joint_team.make_null_action(BATCH), torch.zeros(BATCH, 1, policy.memory_size)
    for step in range(2):
        view, (masks,) = make_random_view(joint_team, step)
        probs, memory = policy(view, action, memory)
        outputs = runtime.run(view.obs[:, 0], masks)
        assert_matches_outputs(probs[:, 0], outputs, joint_team, STRIKER, tolerance=1e-5)
        action, _ = read_action(outputs, joint_team, STRIKER)

    export_network(make_random_network(joint_team), tmp_path)
    with pytest.raises(MarlkitError, match="joint actions, but Striker has one for each branch"):
        marlkit_load_policy(tmp_path, per_branch_team)
