"""The contract of a `Critic`."""

from collections.abc import Callable
from operator import itemgetter

import torch

from marlkit.data import Rollout
from marlkit.functional.losses import masked_mean
from marlkit.interfaces import Critic, Estimate
from marlkit.optim.optimiser import Optimiser
from marlkit.runtime.seeding import seeded
from marlkit.state import states_equal
from marlkit.testing.assertions import (
    are_tensors_close,
    assert_contract,
    assert_tensor,
    round_trip_state,
)
from marlkit.testing.cue_game import ActionType, CueGame, collect_rollout, perturb_actions

PERTURBED_ROW = 5  # the row whose actions are perturbed
GRADIENT_STEPS = 15


def check_critic(make: Callable[..., Critic], actions: ActionType = "joint") -> None:
    """Check `make(team=..., memory_size=...)` on `CueGame` rollouts, with each state layout.

    `actions` is the game's action type.
    """
    for shared_state, agent_state in [(True, True), (True, False), (False, True)]:
        _check_on_env(make, CueGame(8, shared_state, agent_state, actions))


def _check_on_env(make: Callable[..., Critic], env: CueGame) -> None:
    rollout = collect_rollout(env)

    def build_critic(seed: int) -> Critic:
        with seeded(seed, "critic"):
            return make(team=env.teams[0], memory_size=rollout.memory.shape[-1])

    critic = build_critic(0)
    assert_contract(
        critic.supports_team(env.teams[0]),
        f"The critic does not support {env.teams[0]}. It needs sees_actions = False, and for "
        "per-branch actions supports_per_branch_actions = True",
    )
    rollout_copy = rollout.map(torch.clone)
    estimate = critic(rollout_copy)
    assert_contract(isinstance(estimate, Estimate), "`forward` must return an Estimate")
    for field_name, field in estimate._asdict().items():
        assert_tensor(f"`{field_name}`", field, rollout.steps.active.shape)
    assert_contract(
        states_equal(rollout_copy.tensors(), rollout.tensors()),
        "`forward` modified the rollout; use a copy",
    )
    assert_contract(
        states_equal(build_critic(0)(rollout), estimate),
        "Two critics built with the same seed differ. Initialise weights from torch's global "
        "generator, which the learner seeds, and sample nothing in `forward`",
    )

    # Train first, since near-zero initial weights would hide a dependency.
    _check_loss_decreases(critic, rollout)
    with torch.no_grad():
        _check_dependencies(critic, rollout)
        _check_unroll(critic, rollout)
        restored_critic = build_critic(1)
        restored_critic.load_state_dict(round_trip_state(critic.state_dict()))
        assert_contract(
            states_equal(restored_critic(rollout), critic(rollout)),
            "A restored critic differs. Store every tensor as a parameter or a registered buffer",
        )


def _check_loss_decreases(critic: Critic, rollout: Rollout) -> None:
    returns = 1 + rollout.steps.reward[1:]
    optimiser = Optimiser(critic, "critic", learning_rate=3e-3)
    losses = []
    for step in range(GRADIENT_STEPS):
        loss = critic.loss(critic(rollout), returns)
        assert_tensor("`loss`, which the learner masks and averages,", loss, returns.shape)
        assert_contract(loss.requires_grad, "No gradient reaches the critic. Do not detach `value`")
        metrics = optimiser.minimise(masked_mean(loss, rollout.valid[..., None]), step)
        losses.append(metrics["critic_loss"])
    assert_contract(losses[-1] < losses[0], "Gradient steps did not decrease `loss`")


def _check_dependencies(critic: Critic, rollout: Rollout) -> None:
    estimate: Estimate = critic(rollout)
    for slot in range(rollout.steps.active.shape[-1]):
        mask = torch.zeros_like(rollout.steps.active)
        mask[PERTURBED_ROW, :, slot] = True
        perturbed_estimate: Estimate = critic(perturb_actions(rollout, mask))
        assert_contract(
            are_tensors_close(
                perturbed_estimate.baseline[PERTURBED_ROW, :, slot],
                estimate.baseline[PERTURBED_ROW, :, slot],
            ),
            "`baseline` depends on the agent's own action, which biases the policy gradient. "
            "Exclude that action from the agent's input",
        )
        assert_contract(
            critic.sees_actions
            or are_tensors_close(
                perturbed_estimate.value[PERTURBED_ROW], estimate.value[PERTURBED_ROW]
            ),
            "`value` depends on the actions taken. Set sees_actions = True",
        )
    prefix_estimate = critic(rollout.map(lambda field: field[:PERTURBED_ROW]))
    assert_contract(
        all(
            are_tensors_close(actual, expected[:PERTURBED_ROW])
            for actual, expected in zip(prefix_estimate, estimate, strict=True)
        ),
        "An estimate depends on later rows, and so on the agent's own action",
    )
    single_env_estimate = critic(rollout.map(lambda field: field[:, :1]))
    assert_contract(
        all(
            are_tensors_close(actual, expected[:, :1])
            for actual, expected in zip(single_env_estimate, estimate, strict=True)
        ),
        "An estimate depends on other envs, which minibatches separate. Check the reshapes",
    )


def _check_unroll(critic: Critic, rollout: Rollout) -> None:
    """Split `rollout` into two that share a row, at every row, and compare with the unsplit one."""
    initial_state = torch.zeros(rollout.action.shape[1], critic.hidden_state_size)
    expected, final_state = critic.unroll(rollout, initial_state.clone())
    assert_tensor("The hidden state from `unroll`", final_state, initial_state.shape)
    assert_contract(
        all(map(are_tensors_close, critic(rollout), expected, strict=True)),
        "`forward` must equal `unroll` from a zero hidden state",
    )
    if not critic.hidden_state_size:
        return
    for row_index in range(1, len(rollout.action) - 1):
        _, state = critic.unroll(
            rollout.map(itemgetter(slice(row_index + 1))), initial_state.clone()
        )
        rollout_suffix, state_copy = rollout.map(itemgetter(slice(row_index, None))), state.clone()
        actual, _ = critic.unroll(rollout_suffix, state_copy)
        assert_contract(
            torch.equal(state_copy, state), "`unroll` modified `hidden_state`; use a copy"
        )
        assert_contract(
            all(
                map(
                    are_tensors_close,
                    actual,
                    (field[row_index:] for field in expected),
                    strict=True,
                )
            ),
            "Two consecutive rollouts give different estimates than one long rollout. `unroll` "
            "must start from `hidden_state`, and return the state before the last row, which the "
            "next rollout repeats",
        )
