"""The contract of a `Learner`."""

from collections.abc import Callable

import torch
from torch import Tensor

from marlkit.acting.collector import Collector
from marlkit.acting.evaluation import evaluate
from marlkit.acting.policies import NetworkPolicy
from marlkit.data import Rollout
from marlkit.interfaces import Critic, Exploration, Learner, Mixer
from marlkit.state import states_equal
from marlkit.testing.assertions import (
    assert_contract,
    assert_metrics,
    assert_tensor,
    round_trip_state,
)
from marlkit.testing.cue_game import (
    ActionType,
    CueGame,
    SoftmaxExploration,
    build_small_network,
    perturb_actions,
)

UpdateArguments = tuple[Rollout, int]  # `rollout` and `step`
NUM_ENVS = 32
MIN_WEIGHT_UPDATES = 3  # the number of updates that must change the weights, after any warm-up
MIN_ACCURACY = 0.7  # a random policy's is below 1/3


def check_learner(
    make: Callable[..., Learner],
    exploration: Exploration | None = None,
    max_steps: int = 100_000,
    learns: bool = True,
    actions: ActionType = "joint",
) -> None:
    """Train `make(team=..., network=..., exploration=..., seed=...)` on a `CueGame`.

    It checks masks, terminal rows, seeding, save and restore, and, if `learns`, that accuracy
    reaches 70% within `max_steps`. The default exploration is the softmax of the scores.
    `actions` is the game's action type.
    """
    env = CueGame(NUM_ENVS, actions=actions)
    [team] = env.teams

    def build_learner() -> Learner:
        network = build_small_network(team)
        learner = make(
            team=team, network=network, exploration=exploration or SoftmaxExploration(), seed=1
        )
        for attribute_name in ("network", "exploration"):
            assert_contract(
                hasattr(learner, attribute_name),
                f"Store the `{attribute_name}` argument as self.{attribute_name}",
            )
        return learner

    learner = build_learner()
    learner.validate_team(team)
    collector = Collector(env, learner.network, learner.exploration)
    updates: list[UpdateArguments] = []
    weight_update_count = 0
    while weight_update_count < MIN_WEIGHT_UPDATES:
        assert_contract(
            collector.step < max_steps, f"`network` had not trained after {max_steps:,} steps"
        )
        previous_weights = _copy_weights(learner)
        updates.append(_run_checked_update(learner, collector))
        weight_update_count += not states_equal(previous_weights, _copy_weights(learner))
    _check_reproducibility(build_learner, updates, _copy_weights(learner))

    credit = learner.credit(updates[-1][0])
    if credit is not None:
        assert_tensor("`credit`", credit, updates[-1][0].steps.active.shape)

    while learns and (accuracy := _evaluate_accuracy(learner, actions)) < MIN_ACCURACY:
        assert_contract(
            collector.step < max_steps,
            f"After {max_steps:,} steps its accuracy on CueGame is only {accuracy:.0%}. "
            "Check the loss's sign, and that the reward for the action on row t is on row t+1",
        )
        for _ in range(MIN_WEIGHT_UPDATES):
            _run_checked_update(learner, collector)


def _run_checked_update(learner: Learner, collector: Collector) -> UpdateArguments:
    collector.sync_weights()
    step = collector.step
    rollout = collector.collect()
    rollout_copy = rollout.map(torch.clone)
    assert_metrics("`update`", learner.update(rollout_copy, step))
    assert_contract(
        states_equal(rollout_copy.tensors(), rollout.tensors()),
        "`update` modified the rollout; use a copy",
    )
    for weight in learner.network.parameters():
        assert_tensor("A weight of the network", weight, weight.shape)
    return rollout, step


def _check_reproducibility(
    build_learner: Callable[[], Learner],
    updates: list[UpdateArguments],
    expected_weights: list[Tensor],
) -> None:
    """Repeat `updates` on new learners, with perturbations that must not affect the weights."""

    def reproduces_weights(learner: Learner, updates: list[UpdateArguments]) -> bool:
        return states_equal(_copy_weights(_apply_updates(learner, updates)), expected_weights)

    assert_contract(
        reproduces_weights(build_learner(), updates),
        "The same seed and rollouts gave different weights. Build layers under `seeded(seed, ...)` "
        "and sample from the learner's own generator, from `make_generator`",
    )
    assert_contract(
        reproduces_weights(
            build_learner(),
            [(_perturb_terminal_actions(rollout), step) for rollout, step in updates],
        ),
        "It learns from the action on a `last` row, which is never applied. Mask the loss with "
        "`rollout.valid` or `rollout.acted`",
    )
    perturbed_updates = [
        (_perturb_terminal_observations(rollout), step) for rollout, step in updates
    ]
    assert_contract(
        states_equal(
            *(
                _copy_weights(_apply_updates(_freeze_input_statistics(build_learner()), arguments))
                for arguments in (updates, perturbed_updates)
            )
        ),
        "It uses the value of a `terminated` row, which is zero. See `lambda_returns`",
    )
    saved_learner, restored_learner = _apply_updates(build_learner(), updates[:-2]), build_learner()
    restored_learner.load_state_dict(round_trip_state(saved_learner.state_dict()))
    assert_contract(
        reproduces_weights(restored_learner, updates[-2:]),
        "A restored learner does not continue as the saved one did. List all mutable state in "
        "`saved`: the network, critics, optimisers, targets, replay, counters and generators",
    )


def _apply_updates(learner: Learner, updates: list[UpdateArguments]) -> Learner:
    for rollout, step in updates:
        learner.update(rollout, step)
    return learner


def _freeze_input_statistics(learner: Learner) -> Learner:
    """Disable `update_normalisation` of critics and mixers, which may include terminal rows."""
    for attribute in vars(learner).values():
        for module in attribute.modules() if isinstance(attribute, torch.nn.Module) else ():
            if isinstance(module, Critic | Mixer):
                vars(module)["update_normalisation"] = lambda _: None
    return learner


def _perturb_terminal_actions(rollout: Rollout) -> Rollout:
    return perturb_actions(rollout, rollout.steps.terminated[..., None])


def _perturb_terminal_observations(rollout: Rollout) -> Rollout:
    steps = rollout.steps.map(torch.clone)
    steps.obs[steps.terminated] += 1
    steps.state[steps.terminated] += 1
    return rollout._replace(steps=steps)


def _copy_weights(learner: Learner) -> list[Tensor]:
    return [weight.detach().clone() for weight in learner.network.parameters()]


def _evaluate_accuracy(learner: Learner, actions: ActionType) -> float:
    env = CueGame(64, actions=actions)
    evaluation = evaluate(env, [NetworkPolicy(learner.network)], episodes=64)
    return evaluation.means()["accuracy"]
