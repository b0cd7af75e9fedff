"""The CPU fast path against plain torch: outputs, gradients and the returned memory."""

import pytest
import torch

from marlkit import Network, Recurrent, seeded
from marlkit.networks.cpu.switches import FAST_PATHS, disable_fast_paths
from marlkit.runtime.precision import autocast, use_precision
from stub_envs import end_episode, make_rollout, make_team

WIDTH = 8


def assert_relatively_close(actual, expected, precision):
    tolerance = 1e-4 if precision == "fp32" else 0.06
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert actual_tensor.shape == expected_tensor.shape
        error_norm = (actual_tensor.float() - expected_tensor.float()).norm()
        assert error_norm <= tolerance * expected_tensor.norm()


def build_recurrent_inputs(cell, sequence_length, row_count):
    with seeded(0, "test"):
        layer = Recurrent(cell, WIDTH)
        inputs = torch.randn(sequence_length, row_count, WIDTH, requires_grad=True)
        memory = torch.randn(row_count, layer.memory_size)
        return layer, inputs, memory, torch.rand(sequence_length, row_count) < 0.25


def run_torch_module(layer, inputs, memory, first):
    """The reference: `nn.LSTM` or `nn.GRU` itself, called one step at a time."""
    outputs = []
    for step_inputs, is_first in zip(inputs, first, strict=True):
        previous_memory = memory * ~is_first[:, None]
        cell_state = (
            previous_memory[None].chunk(2, -1) if layer.cell == "lstm" else previous_memory[None]
        )
        hidden_output, cell_state = layer.weights(step_inputs[None], cell_state)
        memory = (torch.cat(cell_state, -1) if layer.cell == "lstm" else cell_state)[0]
        outputs.append(step_inputs + hidden_output[0])
    return torch.stack(outputs), previous_memory


@pytest.mark.parametrize("disabled_paths", [(), FAST_PATHS], ids=str)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(("sequence_length", "row_count"), [(1, 5), (2, 5), (7, 70), (3, 260)])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_recurrent_layer_equals_the_torch_module(
    cell, sequence_length, row_count, precision, disabled_paths
):
    layer, inputs, memory, first = build_recurrent_inputs(cell, sequence_length, row_count)
    leaf_tensors = [inputs, *layer.parameters()]

    def append_gradients(outputs, next_memory):
        return outputs, next_memory, *torch.autograd.grad(outputs.float().sin().sum(), leaf_tensors)

    expected = append_gradients(*run_torch_module(layer, inputs, memory, first))
    with disable_fast_paths(*disabled_paths), use_precision(precision):
        with autocast(inputs.device):  # as in a custom network or critic
            layer_outputs = layer(inputs, memory, first)
            with torch.no_grad():
                assert_relatively_close(layer(inputs, memory, first), expected[:2], precision)
                output, _ = layer.step(inputs[0], memory * ~first[0, :, None])
                assert_relatively_close([output], [expected[0][0]], precision)
        assert_relatively_close(append_gradients(*layer_outputs), expected, precision)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_a_learnt_initial_memory_receives_its_gradient(cell):
    layer, inputs, memory, first = build_recurrent_inputs(cell, 4, 5)
    memory.requires_grad_()
    layer_and_reference_outputs = (
        layer(inputs, memory, first),
        run_torch_module(layer, inputs, memory, first),
    )
    gradients = (
        torch.autograd.grad(outputs.sin().sum(), memory)
        for outputs, _ in layer_and_reference_outputs
    )
    assert_relatively_close(*gradients, "fp32")


@pytest.mark.parametrize(
    "disabled_paths", [*((fast_path_name,) for fast_path_name in FAST_PATHS), FAST_PATHS], ids=str
)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_disabling_a_fast_path_preserves_scores_memory_and_gradients(
    cell, precision, disabled_paths
):
    team = make_team(agents=3)
    network = Network(team, cell=cell, width=WIDTH, layers=["relu", "tanh"])
    rollout = make_rollout(team, length=5, envs=24, memory_size=network.memory_size)
    end_episode(rollout, 2, 1, terminated=True)

    def compute_outputs_and_gradients():
        scores = network(rollout)
        with torch.no_grad():
            inputs = rollout.steps.obs[0], rollout.previous_action[0], rollout.memory[0] + 0.5
            step_results = network.step(*inputs)
        loss = (scores * rollout.steps.obs).sum()
        return scores, *step_results, *torch.autograd.grad(loss, list(network.parameters()))

    with use_precision(precision):
        actual = compute_outputs_and_gradients()
        with disable_fast_paths(*disabled_paths):
            assert_relatively_close(actual, compute_outputs_and_gradients(), precision)
