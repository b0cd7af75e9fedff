import pytest
import torch

from marlkit import (
    Dense,
    Head,
    MarlkitError,
    Network,
    Role,
    TeamSpec,
    concatenate_features,
)
from marlkit.runtime.devices import use_threads
from marlkit.runtime.precision import use_precision
from stub_envs import end_episode, make_rollout, make_team

ARCHITECTURES = [
    {"cell": "lstm"},
    {"cell": "gru"},
    {"cell": None},
    {"cell": "lstm", "shared": False},
]


def build_random_network(team, **settings):
    network = Network(team, width=8, **settings)
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data.normal_(std=0.5, generator=generator)
    return network


def run_steps(network, rollout):
    memory, scores = rollout.memory[0], []
    for row, is_first in enumerate(rollout.steps.first):
        memory = memory * ~is_first[:, None, None]
        step_scores, memory = network.step(
            rollout.steps.obs[row], rollout.previous_action[row], memory
        )
        scores.append(step_scores)
    return torch.stack(scores)


@pytest.mark.parametrize("env_count", [4, 30])  # a large batch selects the GRU's tiled product
@pytest.mark.parametrize("settings", ARCHITECTURES)
def test_unrolling_gives_the_scores_and_gradients_of_stepping(settings, env_count):
    team = make_team(agents=3)
    network = build_random_network(team, **settings)
    rollout = make_rollout(team, length=9, envs=env_count, memory_size=network.memory_size)
    rollout.memory.normal_(generator=torch.Generator().manual_seed(1))
    rollout.steps.first[0, 1:] = False
    for row, env_index in [(1, 0), (3, 0), (8, 0), (4, 1), (9, 2), (0, 3)]:
        end_episode(rollout, row, env_index, terminated=row % 2 == 0)

    outputs = network(rollout), run_steps(network, rollout)
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    with torch.no_grad():  # selects the inference kernels, as acting and target networks do
        for no_grad_scores in (network(rollout), run_steps(network, rollout)):
            torch.testing.assert_close(no_grad_scores, outputs[1], atol=1e-4, rtol=1e-4)
    gradients = [
        torch.autograd.grad(output.sin().sum(), list(network.parameters())) for output in outputs
    ]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("terminated", [True, False])
@pytest.mark.parametrize("settings", ARCHITECTURES)
def test_an_episode_has_scores_independent_of_the_previous_episode(settings, terminated):
    team = make_team()
    network = build_random_network(team, **settings)
    rollout = make_rollout(team, length=8, envs=1, memory_size=network.memory_size)
    end_episode(rollout, 3, 0, terminated)
    torch.testing.assert_close(network(rollout)[4:], network(rollout.map(lambda field: field[4:])))


@pytest.mark.parametrize("batch_shape", [(), (5,), (2, 3, 4)])
@pytest.mark.parametrize("width", [1, 3, 9])
@pytest.mark.parametrize("activation", ["relu", "tanh", "elu", "linear", "head"])
def test_a_layer_on_concatenated_inputs_equals_plain_torch(activation, width, batch_shape):
    layer = Head(6, width) if activation == "head" else Dense(6, width, activation)
    generator = torch.Generator().manual_seed(0)
    features = [
        torch.empty(*batch_shape, feature_count, requires_grad=True) for feature_count in (2, 0, 4)
    ]
    leaf_tensors = [*features, *layer.parameters()]
    for leaf in leaf_tensors:
        leaf.data.normal_(generator=generator)
    expected = torch.cat(features, -1) @ layer.weight.T + layer.bias
    if activation not in ("linear", "head"):
        expected = getattr(torch.nn.functional, activation)(expected)
    outputs = layer(concatenate_features(*features)), expected
    torch.testing.assert_close(*outputs)
    gradients = (torch.autograd.grad(output.sin().sum(), leaf_tensors) for output in outputs)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_tanh_is_accurate_from_zero_to_saturation():
    layer = Dense(1, 1, "tanh")
    layer.weight.data.fill_(1)
    extreme_inputs = torch.tensor([0, 1e-30, 1e30, -1e30, torch.nan])
    inputs = torch.cat([torch.linspace(-12, 12, 10_001), extreme_inputs])[:, None]
    torch.testing.assert_close(layer(inputs), inputs.tanh(), atol=1e-6, rtol=0, equal_nan=True)


def test_concatenation_rejects_mismatched_leading_shapes():
    with pytest.raises(ValueError, match="only in their last axis"):
        concatenate_features(torch.zeros(4, 3, 2), torch.zeros(4, 1, 2))


def test_a_seed_gives_the_same_weights_on_any_number_of_threads():
    state_dicts = []
    for thread_count in (1, 2):
        with use_threads(thread_count):
            state_dicts.append(
                Network(make_team(), width=128, layers=["relu", "relu"]).state_dict()
            )
    torch.testing.assert_close(*state_dicts, atol=0, rtol=0)


@pytest.mark.parametrize("settings", ARCHITECTURES)
def test_bf16_stays_close_to_float32_and_gives_float32_scores(settings):
    team = make_team()
    network = build_random_network(team, **settings)
    rollout = make_rollout(team, length=6, memory_size=network.memory_size)
    with use_precision("bf16"):
        bf16_scores = network(rollout)
    fp32_scores = network(rollout)
    torch.testing.assert_close(bf16_scores, fp32_scores, atol=0.1, rtol=0.02)
    weights = list(network.parameters())
    gradients = (
        torch.autograd.grad(scores.square().sum(), weights) for scores in (bf16_scores, fp32_scores)
    )
    for actual_gradient, expected_gradient in zip(*gradients, strict=True):
        assert (actual_gradient - expected_gradient).norm() < 0.05 * expected_gradient.norm()


def test_inputs_are_the_observation_then_the_role_then_the_previous_action():
    striker_role, goalie_role = Role("striker", (1,), (3,)), Role("goalie", (1,), (2,))
    network = Network(
        TeamSpec((striker_role, striker_role, goalie_role)), normalise_observations=False
    )
    obs, previous_action = torch.tensor([[[7.0], [8.0], [9.0]]]), torch.tensor([[-1, 2, 0]])
    inputs = torch.cat(network.prepare_inputs(obs, previous_action), -1)
    assert inputs[0].tolist() == [[7, 1, 0, 0, 0, 0], [8, 1, 0, 0, 0, 1], [9, 0, 1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("encoder", "expected_message"),
    [
        ({"out_features": 4}, "needs a _target_"),
        ({"_target_": "torch.nn.Missing"}, "torch.nn.Missing cannot be imported"),
        ({"_target_": "torch.nn.LazyLinear", "outputs": 4}, "cannot be built.*'outputs'"),
        (
            {"_target_": "torch.nn.Sequential", "_args_": [{"_target_": "torch.nn.Linear"}]},
            "cannot be built.*'in_features'",
        ),
        (list, "must build a torch module, not a list"),
        (torch.nn.Linear(77, 4), r"Linear fails on shape \(2, 3\)"),
        (torch.nn.Flatten(0), r"Flatten must map \[rows, 3\]"),
    ],
)
def test_an_invalid_encoder_raises_an_error_that_names_the_cause(encoder, expected_message):
    with pytest.raises(MarlkitError, match=expected_message):
        Network(make_team(), encoder=encoder)
