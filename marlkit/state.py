"""Saving, restoring and comparing an object's state, as tensors and plain data."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch.utils._pytree import tree_map


class Stateful:
    """Implements `state_dict` and `load_state_dict` for the attributes named in `saved`.

    Each attribute may be plain data, a tensor, a numeric array, a torch or numpy generator, or an
    object with a `state_dict`. Arrays are restored in place, so views of them stay valid. As in
    torch, the state may share memory with its owner: write or copy it before the owner changes.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    # For each renamed attribute, its key in checkpoints written before the rename.
    previous_keys: ClassVar[dict[str, str]] = {}
    # Attributes that older checkpoints lack. Loading such a checkpoint leaves them as constructed.
    added_keys: ClassVar[tuple[str, ...]] = ()

    def state_dict(self) -> dict[str, Any]:
        return {
            attribute_name: _get_state(getattr(self, attribute_name))
            for attribute_name in self.saved
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for attribute_name in self.saved:
            key = (
                attribute_name
                if attribute_name in state
                else self.previous_keys.get(attribute_name, attribute_name)
            )
            if key in state or attribute_name not in self.added_keys:
                setattr(
                    self, attribute_name, _restore_state(getattr(self, attribute_name), state[key])
                )


class Rebuildable:
    """Records its constructor arguments, so that a new instance can be built with another seed."""

    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    has_default_seed = False  # true if the `seed` keyword was passed, but not chosen by the user

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        instance = super().__new__(cls)
        vars(instance)["_arguments"] = args, kwargs
        return instance

    def rebuild(self, default_seed: int | None = None) -> Self:
        """Call the constructor again, with `default_seed` if it takes a seed and was given none.

        Rebuildable arguments are rebuilt too, so the constructor cannot modify the originals.
        """

        def rebuild_argument(value: Any) -> Any:
            return value.rebuild(default_seed) if isinstance(value, Rebuildable) else value

        args = list(map(rebuild_argument, self._arguments[0]))
        kwargs = {name: rebuild_argument(value) for name, value in self._arguments[1].items()}
        bound_arguments = (
            inspect.signature(type(self).__init__).bind(self, *args, **kwargs).arguments
        )
        if (
            default_seed is not None
            and self.accepts_seed()
            and (self.has_default_seed or "seed" not in {*bound_arguments, *kwargs})
        ):
            kwargs["seed"] = default_seed
        return type(self)(*args, **kwargs)

    @classmethod
    def accepts_seed(cls) -> bool:
        parameters = inspect.signature(cls.__init__).parameters.values()
        return any(
            parameter.name == "seed" or parameter.kind is parameter.VAR_KEYWORD
            for parameter in parameters
        )


def states_equal(first: Any, second: Any) -> bool:
    """Compare two nested states bit for bit, whichever devices their tensors are on."""
    match first, second:
        case dict(), dict():
            return first.keys() == second.keys() and states_equal(
                list(first.values()), [second[key] for key in first]
            )
        case list() | tuple(), list() | tuple():
            return len(first) == len(second) and all(map(states_equal, first, second, strict=True))
        case torch.Tensor(), torch.Tensor():
            return first.cpu().equal(second.cpu())
        case _:
            return bool(first == second)


def map_tensors[State](function: Callable[..., torch.Tensor], *states: State) -> State:
    """Apply `function` to the corresponding tensors of nested `states` with equal structure."""
    mapped_state: State = tree_map(
        lambda *leaves: function(*leaves) if isinstance(leaves[0], torch.Tensor) else leaves[0],
        *states,
    )
    return mapped_state


def _get_state(attribute: Any) -> Any:
    match attribute:
        case torch.Generator():
            return attribute.get_state()
        case np.random.Generator():
            return attribute.bit_generator.state
        case np.ndarray():
            return torch.from_numpy(attribute)
        case _:
            return attribute.state_dict() if hasattr(attribute, "state_dict") else attribute


def _restore_state(attribute: Any, state: Any) -> Any:
    match attribute:
        case torch.Generator():
            attribute.set_state(state)
        case np.random.Generator():
            attribute.bit_generator.state = state
        case np.ndarray():
            attribute[...] = state.numpy()
        case torch.Tensor():
            return state.to(attribute.device, copy=True)
        case [torch.Tensor(), *_]:
            return [_restore_state(*pair) for pair in zip(attribute, state, strict=True)]
        case _ if hasattr(attribute, "load_state_dict"):
            attribute.load_state_dict(state)
        case _:
            return copy.deepcopy(state)
    return attribute
