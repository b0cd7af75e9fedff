"""The contract of an `Env`."""

from collections.abc import Callable, Sequence
from contextlib import closing

import torch
from torch import Tensor

from marlkit.data import TeamSpec, TimeStep
from marlkit.functional.actions import ActionDistribution
from marlkit.functional.distributions import uniform
from marlkit.interfaces import Env
from marlkit.state import map_tensors, states_equal
from marlkit.testing.assertions import assert_contract, assert_tensor, round_trip_state

Views = list[TimeStep]
Actions = list[Tensor]
SEED = 7
STEPS_AFTER_EPISODE_END = 30


def check_env(make: Callable[..., Env], num_envs: int = 4, max_steps: int = 2000) -> None:
    """Check `make(num_envs=...)` under random actions: shapes, masks, flags, seeding and state.

    Some episode must end within `max_steps`. Only one instance is open at a time.
    """
    with closing(make(num_envs=num_envs)) as env:
        assert_contract(len(env.teams) in (1, 2), "`teams` must contain one or two TeamSpecs")
        rows, action_history = _record_trajectory(env, max_steps)

        def matches_recording(env: Env, action_history: list[Actions], start: int = 0) -> bool:
            return _reproduces_rows(env, rows[start:], action_history[start:])

        env.reset(SEED)
        assert_contract(
            matches_recording(env, action_history),
            "The same seed and actions gave different trajectories. `reset` must clear all state, "
            "and seed the env's own generator, which must supply every random number",
        )
        env.reset(SEED + 1)
        initial_obs_differ = any((view.obs != view.obs[0]).any() for view in rows[0])
        assert_contract(
            not (initial_obs_differ and matches_recording(env, action_history)),
            "Two seeds gave the same random trajectory. `reset` must use its seed",
        )
        env.reset(SEED)
        assert_contract(
            matches_recording(
                env,
                [
                    _resample_last_actions(env, *pair)
                    for pair in zip(rows, action_history, strict=False)
                ],
            ),
            "An action on a `last` row changed the later rows. That step must only reset the env",
        )
        env.reset(SEED)
        midpoint_index = len(action_history) // 2
        for actions in action_history[:midpoint_index]:
            env.step(actions)
        saved_state = round_trip_state(env.state_dict())
        env.close()  # `closing` calls it again, which checks that it is idempotent

    with closing(make(num_envs=num_envs)) as env:
        env.reset(SEED)
        assert_contract(
            matches_recording(env, action_history),
            "Two instances differ under one seed. Sample nothing before `reset`",
        )
        if env.restorable:
            env.reset(SEED + 1)
            env.load_state_dict(saved_state)
            assert_contract(
                matches_recording(env, action_history, start=midpoint_index),
                "A restored env does not continue as the saved one did. List all mutable state in "
                "`saved`, the generator and the current view included, or set restorable = False",
            )
        if env.has_batched_state:
            env.load_state_dict(map_tensors(lambda tensor: tensor.flip(0), saved_state))
            env.step([action.flip(0) for action in action_history[midpoint_index]])
            assert_contract(
                states_equal(
                    [view.map(lambda field: field.flip(0)) for view in env.observe()],
                    rows[midpoint_index + 1],
                ),
                "Reversing the first axis of the state does not reverse the order of the games. "
                "Set has_batched_state = False",
            )


def _record_trajectory(env: Env, max_steps: int) -> tuple[list[Views], list[Actions]]:
    """Step with random actions, checking every row, until the second episode is in progress."""
    generator = torch.Generator().manual_seed(SEED)
    env.reset(SEED)
    rows = [_observe_and_check(env, expected_first=torch.ones(env.num_envs, dtype=torch.bool))]
    action_history: list[Actions] = []
    steps_since_episode_end = 0
    while steps_since_episode_end < STEPS_AFTER_EPISODE_END:
        has_ended = rows[-1][0].last
        steps_since_episode_end += bool(steps_since_episode_end or has_ended.any())
        assert_contract(
            steps_since_episode_end or len(action_history) < max_steps,
            f"No episode ended in {max_steps} steps. Set `last` at a time limit",
        )
        action_history.append(_sample_random_actions(env, rows[-1], generator))
        actions_copy = [action.clone() for action in action_history[-1]]
        env.step(actions_copy)
        assert_contract(
            states_equal(actions_copy, action_history[-1]),
            "`step` modified the actions; use a copy",
        )
        rows.append(_observe_and_check(env, expected_first=has_ended))
    return rows, action_history


def _observe_and_check(env: Env, expected_first: Tensor) -> Views:
    views = env.observe()
    assert_contract(
        len(views) == len(env.teams) and all(isinstance(view, TimeStep) for view in views),
        "`observe` must return a sequence with one TimeStep for each team",
    )
    for team, view in zip(env.teams, views, strict=True):
        template = TimeStep.allocate(team, env.num_envs)
        for field_name, field, expected in zip(TimeStep._fields, view, template, strict=True):
            assert_tensor(f"`{field_name}`", field, expected.shape, expected.dtype)
        _check_masks(team, view, template)
        _check_episode_flags(view, expected_first)
        assert_contract(
            states_equal((view.last, view.terminated), (views[0].last, views[0].terminated)),
            "All teams must share `last` and `terminated`",
        )
    return [view.map(torch.clone) for view in views]


def _check_masks(team: TeamSpec, view: TimeStep, template: TimeStep) -> None:
    assert_contract(
        not (view.legal & ~template.legal).any(),
        "`legal` must be false for the padding beyond a role's own actions",
    )
    for head_legal in view.legal.split(list(team.head_sizes), -1):
        assert_contract(
            (head_legal.any(-1) | ~view.active | view.terminated[:, None]).all(),
            f"An active agent has no legal action{' in a branch' * team.per_branch}. Allow one, "
            "also on a truncated row",
        )
    for slot, role in enumerate(team.roles):
        assert_contract(
            not view.obs[:, slot, role.obs_size :].any(),
            f"`obs` must be zero beyond the {role.obs_size} features of the role {role.name}",
        )


def _check_episode_flags(view: TimeStep, expected_first: Tensor) -> None:
    assert_contract(
        torch.equal(view.first, expected_first),
        "`first` must be true after `reset` and on the row after a `last` one, and nowhere else. "
        "Return the final observation on a separate row, and reset on the next step",
    )
    assert_contract(
        not (view.terminated & ~view.last).any(), "Set `last` wherever `terminated` is set"
    )
    assert_contract(not (view.first & view.last).any(), "Clear `last` on a `first` row")
    assert_contract(not view.reward[view.first].any(), "`reward` must be zero on a `first` row")


def _sample_random_actions(env: Env, views: Views, generator: torch.Generator) -> Actions:
    actions = []
    for team, view in zip(env.teams, views, strict=True):
        distribution = ActionDistribution.from_parameters(team, uniform(view.legal))
        actions.append(team.join_action(*distribution.sample(generator)))
    return actions


def _resample_last_actions(env: Env, views: Views, actions: Actions) -> Actions:
    new_actions = _sample_random_actions(env, views, torch.Generator().manual_seed(SEED))
    for action, new_action in zip(actions, new_actions, strict=True):
        new_action[~views[0].last] = action[~views[0].last]
    return new_actions


def _reproduces_rows(env: Env, rows: list[Views], action_history: list[Actions]) -> bool:
    """Return whether `env`, from its current state, produces `rows` under `action_history`."""
    for expected, actions in zip(rows, action_history, strict=False):
        if not states_equal(_get_defined_fields(env.observe()), _get_defined_fields(expected)):
            return False
        env.step(actions)
    return True


def _get_defined_fields(views: Sequence[TimeStep]) -> list[Tensor]:
    return [field for view in views for field in view._replace(stats=view.stats[view.last])]
