"""Validation of everything that an adapted env returns. Errors name the agent, field and fix."""

import itertools
import math
import reprlib
from collections.abc import Mapping, Sequence, Set
from typing import Any, TypeGuard, cast

import numpy as np
from numpy.typing import NDArray

from marlkit import MarlkitError
from marlkit_envs.batch import AgentSpec, StepBatch

type AgentDict = Mapping[Any, Any]

MASK_KEY = "action_mask"  # in the observation or in the info
_ALL_AGENTS_KEY = "__all__"  # RLlib's convention in terminations and truncations
_NUMERIC_KINDS = "biuf"
_SCALAR_TYPES = frozenset({float, int, bool, np.float32, np.float64, np.int32, np.int64, np.bool})
STATE_FIX = "Return finite numbers of a fixed size, or set env.use_state=false"


def make_output_error(field_name: str, value: Any, fix_hint: str) -> MarlkitError:
    """Return the error for `value`. `field_name` is a phrase such as "agent_0's reward"."""
    is_large_array = isinstance(value, np.ndarray) and value.size > 8
    value_description = (
        f"an array of shape {value.shape}" if is_large_array else reprlib.repr(value)
    )
    return MarlkitError(f"The env returned {value_description} as {field_name}. {fix_hint}.")


def split_reset_result(result: Any) -> tuple[Any, Any]:
    """Return (observations, infos), also where `reset` returns the observations alone."""
    match result:
        case tuple((observations, Mapping() | None | [Mapping(), *_] as infos)):
            return observations, infos
        case None:
            raise make_output_error("the result of reset()", result, "Return (observations, infos)")
        case _:
            return result, None


def check_step_result(result: Any) -> Sequence[Any]:
    if isinstance(result, (tuple, list)) and len(result) == 5:
        return result
    fix_hint = "Return five values: (observations, rewards, terminations, truncations, infos)"
    raise make_output_error("the result of step()", result, fix_hint)


def index_by_agent(
    field_name: str, values: Any, agents: Sequence[Any], required_agents: Set[Any]
) -> AgentDict:
    """Accept a mapping keyed by agent, or a sequence in the order of `agents`."""
    if hasattr(values, "keys"):
        if required_agents and required_agents <= values.keys():
            return cast(AgentDict, values)
        check_agent_keys(field_name, values, agents, required_agents)
        if not values or not values.keys().isdisjoint(agents):
            return cast(AgentDict, values)
    elif np.iterable(values) and _get_length(values) == len(agents):
        return dict(zip(agents, values, strict=True))
    raise make_output_error(field_name, values, f"Return one value for each of the agents {agents}")


def check_agent_keys(
    field_name: str, values: AgentDict, agents: Sequence[Any], required_agents: Set[Any]
) -> None:
    """Raise if `values` omits one of `required_agents` and has a key that is not in `agents`."""
    for agent in agents:
        is_missing = agent in required_agents and agent not in values
        if is_missing and (unknown_keys := [key for key in values if key not in agents]):
            fix_hint = (
                f"It has no entry for {agent!r}. Replace the keys {unknown_keys} with agent names"
            )
            raise make_output_error(field_name, values, f"{fix_hint} from {agents}")


def _get_length(values: Any) -> int:
    """Return `len(values)`, or 1 for a scalar."""
    try:
        return len(values)
    except TypeError:
        return 1


def convert_flags(
    field_name: str, values: Any, agents: Sequence[Any], active_agents: Set[Any]
) -> set[Any]:
    """Return the agents whose flag is true. `field_name` is "termination" or "truncation"."""
    if values is False:
        return set()
    if isinstance(values, dict) and _ALL_AGENTS_KEY in values:
        values = dict(values)
        values = values.pop(_ALL_AGENTS_KEY) or values
    if type(values) in _SCALAR_TYPES:
        return set(agents) if values else set()
    flags = convert_scalars(field_name, values, agents, active_agents)
    return set(itertools.compress(agents, flags))


def convert_scalars(
    field_name: str, values: Any, agents: Sequence[Any], active_agents: Set[Any]
) -> list[float]:
    """Return a number for each of `agents`, which is zero if `values` omits that agent.

    Accepts the formats of `index_by_agent`, or a single value that applies to every agent.
    """
    scalars: list[Any]
    if type(values) is dict and len(values) == len(agents):
        scalars = list(map(values.get, agents))
    else:
        scalars = values if type(values) is list else []
    # The common case, which takes no Python loop: one built-in or NumPy number for each agent.
    if len(scalars) == len(agents) and _SCALAR_TYPES.issuperset(map(type, scalars)):
        return scalars

    if hasattr(values, "keys") or _get_length(values) != 1:
        values_by_agent = index_by_agent(f"the {field_name}s", values, agents, active_agents)
    else:
        values_by_agent = dict.fromkeys(agents, values)
    scalars = []
    for agent in agents:
        value = values_by_agent.get(agent, 0.0)
        if type(value) not in _SCALAR_TYPES:
            [value] = convert_array(
                value, 1, f"{agent}'s {field_name}", "Return one number or bool"
            )
        scalars.append(value)
    return scalars


def is_numeric_array(value: Any, shape: tuple[int | None, ...] | None) -> TypeGuard[NDArray[Any]]:
    """Return whether `value` already is a numeric array of `shape`, and so needs no conversion."""
    return type(value) is np.ndarray and value.shape == shape and value.dtype.kind in _NUMERIC_KINDS


def convert_array(
    value: Any, expected_size: int | None, field_name: str, fix_hint: str
) -> NDArray[Any]:
    """Return `value` as a flat numeric array, of `expected_size` elements unless that is None."""
    try:
        array = np.asarray(value)
        if array.dtype.kind == "O" and array.ndim and None not in array:
            array = array.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise make_output_error(field_name, value, fix_hint) from error
    if array.dtype.kind not in _NUMERIC_KINDS or expected_size not in (None, array.size):
        raise make_output_error(field_name, value, fix_hint)
    return array.ravel()


def flatten_nested(value: Any, field_name: str, fix_hint: str) -> NDArray[Any]:
    """Concatenate the arrays in nested mappings, by sorted key, and in nested sequences."""
    if isinstance(value, np.ndarray):
        return convert_array(value, None, field_name, fix_hint)
    if isinstance(value, Mapping):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, tuple | list) and not all(map(np.isscalar, value)):
        return np.concatenate([flatten_nested(part, field_name, fix_hint) for part in value])
    return convert_array(value, None, field_name, fix_hint)


def convert_state(value: Any, expected_size: int | None = None) -> NDArray[Any]:
    """Flatten the result of `state()`, which must have `expected_size` elements unless None."""
    if is_numeric_array(value, (expected_size,)):
        return value
    state = flatten_nested(value, "state()", STATE_FIX)
    if expected_size not in (None, state.size):
        raise make_output_error(
            f"state(), which had {expected_size} elements before", state, STATE_FIX
        )
    return state


def convert_mask(agent: AgentSpec, value: Any) -> NDArray[np.bool]:
    """Return bool [sum(agent.head_sizes)], from one mask per branch or from a joint mask.

    Where both have the same size, as for branches (2, 2), the mask is per branch.
    """
    branches = agent.branches
    field_name = f"{agent.name}'s {MASK_KEY}"
    fix_hint = f"Return a 0 or 1 for each choice in each action branch, of sizes {list(branches)}"
    values = flatten_nested(value, field_name, fix_hint)
    mask = values.astype(bool)
    if values.dtype != bool and np.count_nonzero(values != mask):
        raise make_output_error(field_name, value, fix_hint)
    if mask.size == sum(branches):
        if agent.per_branch or len(branches) == 1:
            return mask
        joint_mask = np.ones(1, bool)
        for branch_mask in np.split(mask, np.cumsum(branches)[:-1]):
            joint_mask = np.outer(joint_mask, branch_mask).ravel()
        return joint_mask
    if mask.size != math.prod(branches):
        raise make_output_error(field_name, value, fix_hint)
    if agent.per_branch:
        raise make_output_error(
            field_name, value, f"{fix_hint}, or increase env.max_joint_actions for a joint mask"
        )
    return mask


def has_legal_action(agent: AgentSpec, mask: NDArray[np.bool]) -> bool:
    """Return whether `mask`, from `convert_mask`, allows an action in each of the agent's heads."""
    if not agent.per_branch:
        return bool(np.count_nonzero(mask))
    return bool(np.logical_or.reduceat(mask, agent.head_offsets).all())


def check_batch(batch: StepBatch, agent_names: Sequence[str]) -> None:
    """Require finite observations, rewards and states."""
    for field_name, values in (("observation", batch.obs), ("reward", batch.reward)):
        if not np.isfinite(values).all():
            index = tuple(np.argwhere(~np.isfinite(values))[0])
            field_name = f"{agent_names[index[1]]}'s {field_name}"
            raise make_output_error(
                field_name, values[index].item(), "Return finite float32 values"
            )
    if not (is_finite := np.isfinite(batch.state)).all():
        raise make_output_error("state()", batch.state[~is_finite][0].item(), STATE_FIX)
