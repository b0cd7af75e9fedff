"""The contract of a `Network`, with a custom encoder or as a subclass."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from marlkit.acting.collector import Collector
from marlkit.data import Rollout
from marlkit.errors import MarlkitError
from marlkit.functional.actions import join_previous_actions
from marlkit.networks.agent import Network
from marlkit.networks.recipes import load_recipe
from marlkit.runtime.precision import use_precision
from marlkit.runtime.seeding import make_generator, seeded
from marlkit.state import states_equal
from marlkit.testing.assertions import (
    ContractError,
    are_tensors_close,
    assert_contract,
    assert_tensor,
    round_trip_state,
)
from marlkit.testing.cue_game import ActionType, CueGame, SoftmaxExploration

SCORE_TOLERANCE = 1e-3  # on scores, whose order of summation differs between `step` and `forward`


def check_network(
    make: Callable[..., Network], rebuildable: bool = True, actions: ActionType = "joint"
) -> None:
    """Check `make(team=..., seed=...)` on `CueGame` rollouts, in fp32 and bf16.

    For an encoder, pass `functools.partial(Network, encoder=MyEncoder)`. With `rebuildable`, it
    also checks that a checkpoint alone is enough to rebuild the network. `actions` is the game's
    action type.
    """
    env = CueGame(8, actions=actions)

    def build_network(seed: int) -> Network:
        with seeded(seed, "custom network"):
            return make(team=env.teams[0], seed=seed)

    network = build_network(0)
    assert_contract(isinstance(network, Network), "`make` must return a marlkit.Network")
    assert_contract(
        states_equal(build_network(0).state_dict(), network.state_dict()),
        "Two networks built with the same seed differ. Initialise weights from torch's global "
        "generator, which marlkit seeds",
    )
    _perturb_weights(network)
    for precision in ("bf16", "fp32"):
        with use_precision(precision):
            collector = Collector(env, network, SoftmaxExploration(), chunk_length=12)
            collector.collect()  # so that the next rollout starts from a nonzero memory
            rollout = collector.collect()
            network.update_normalisation(rollout)
            _check_gradients(network, rollout)
    with torch.no_grad():
        scores = _check_scores(network.eval(), rollout)
        _check_restored_scores(build_network(1), network, rollout, scores)
        if rebuildable:
            _check_restored_scores(_rebuild_from_recipe(network), network, rollout, scores)


def _perturb_weights(network: Network) -> None:
    """Add noise to the trainable weights, since near-zero initial scores would hide errors."""
    generator = make_generator(0, "weight noise")
    for weight in network.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn(weight.shape, generator=generator)


def _check_gradients(network: Network, rollout: Rollout) -> None:
    rollout_copy = rollout.map(torch.clone)
    with seeded(0, "dropout"):
        scores = network.train()(rollout_copy)
    expected_shape = (*rollout.steps.active.shape, network.team.num_scores)
    assert_tensor("The result of `forward`", scores, expected_shape)
    assert_contract(
        states_equal(rollout_copy.tensors(), rollout.tensors()),
        "`forward` modified the rollout; use a copy",
    )
    assert_contract(scores.requires_grad, "No gradient reaches the network. Do not detach scores")
    network.zero_grad()
    torch.autograd.backward(scores.square().mean())
    for parameter_name, weight in network.named_parameters():
        if weight.grad is not None:
            assert_tensor(f"The gradient of {parameter_name}", weight.grad, weight.shape)


def _check_scores(network: Network, rollout: Rollout) -> Tensor:
    scores = network(rollout)
    assert_contract(
        torch.equal(network(rollout), scores),
        "The same rollout gave different scores in eval mode. Sample only if `self.training`",
    )
    assert_contract(
        are_tensors_close(
            network(rollout.map(lambda field: field[:, :1])), scores[:, :1], SCORE_TOLERANCE
        ),
        "A score depends on other envs, which minibatches separate. Check the reshapes",
    )
    assert_contract(
        are_tensors_close(_run_steps(network, rollout), scores, SCORE_TOLERANCE),
        "`step` and `forward` give different scores, so the policy that acts is not the one that "
        "trains. Override both, and in `forward` zero the memory where `rollout.steps.first`",
    )
    return scores


def _run_steps(network: Network, rollout: Rollout) -> Tensor:
    memory, score_rows = rollout.memory[0], []
    previous_actions = join_previous_actions(network.team, rollout)
    for obs, previous_action, first in zip(
        rollout.steps.obs, previous_actions, rollout.steps.first, strict=True
    ):
        scores, memory = network.call_step(obs, previous_action, memory * ~first[:, None, None])
        score_rows.append(scores)
    return torch.stack(score_rows)


def _check_restored_scores(
    restored_network: Network, source_network: Network, rollout: Rollout, expected: Tensor
) -> None:
    restored_network.load_state_dict(round_trip_state(source_network.state_dict()))
    assert_contract(
        torch.equal(copy.deepcopy(restored_network).eval()(rollout), expected),
        "A restored network differs. Store every tensor as a parameter or a registered buffer, "
        "and pass every setting to the constructor",
    )


def _rebuild_from_recipe(network: Network) -> Network:
    recipe = round_trip_state(network.to_plain())["recipe"]
    try:
        return load_recipe(recipe, network.team)() if recipe else network.rebuild()
    except MarlkitError as error:
        raise ContractError(
            f"A checkpoint cannot rebuild this network: {error}. Define classes at module level "
            "and pass plain data or constructors as arguments, or pass rebuildable=False"
        ) from error
