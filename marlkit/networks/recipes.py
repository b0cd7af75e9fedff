"""Constructor calls as plain data, so that a checkpoint can name a custom network without code.

A recipe has the form of a Hydra config node: `_target_`, and optionally `_args_`, `_partial_` and
keyword arguments. Building one imports and calls its targets, so the caller must trust it.
"""

import inspect
import pkgutil
import sys
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from marlkit.data import TeamSpec
from marlkit.errors import MarlkitError

Recipe = dict[str, Any]

_TEAM_KEY = "_team_"  # the key of a placeholder for the TeamSpec
_OPAQUE_KEY = (
    "_opaque_"  # the key of a placeholder, with a description, for a value that has no recipe
)


def describe_value(value: Any) -> Any:
    """Convert a constructor argument to plain data. A class or a partial becomes a recipe."""
    match value:
        case TeamSpec():
            return {_TEAM_KEY: True}
        case _ if type(value) in (type(None), bool, int, float, str):
            return value
        case list() | tuple():
            items = map(describe_value, value)
            return list(items) if isinstance(value, list) else tuple(items)
        case Mapping() if all(type(key) is str for key in value):
            return {key: describe_value(item) for key, item in value.items()}
        case partial() if "_target_" in (target := describe_value(value.func)):
            arguments = describe_value({"_args_": list(value.args), **value.keywords})
            return arguments | target
        case _ if inspect.isclass(value) or inspect.isfunction(value):
            qualified_name = f"{value.__module__}.{value.__qualname__}"
            if _is_importable(value):
                return {"_target_": qualified_name, "_partial_": True}
            return {_OPAQUE_KEY: f"{qualified_name} is not defined at module level"}
        case _:
            return {_OPAQUE_KEY: f"an argument of type {type(value).__name__} is not plain data"}


def _is_importable(definition: Any) -> bool:
    """Whether the module and qualified name of a class or function resolve to that same object."""
    module: Any = sys.modules.get(definition.__module__)
    attribute_names = definition.__qualname__.split(".")
    return (
        reduce(lambda owner, name: getattr(owner, name, None), attribute_names, module)
        is definition
    )


def load_recipe(recipe: Mapping[str, Any], team: TeamSpec) -> partial[Any]:
    """Import `recipe`'s target, and bind its arguments without calling it."""
    _reject_opaque(recipe)
    target_name = str(recipe["_target_"])
    try:
        target = pkgutil.resolve_name(target_name)
    except (ImportError, AttributeError, ValueError) as error:
        raise MarlkitError(f"{target_name} cannot be imported: {error}") from error
    keywords = {
        key: _build_value(value, team)
        for key, value in recipe.items()
        if key not in ("_target_", "_args_", "_partial_", "_convert_", "_recursive_")
    }
    return partial(target, *_build_value(recipe.get("_args_", []), team), **keywords)


def _reject_opaque(node: Mapping[str, Any]) -> None:
    if _OPAQUE_KEY in node:
        raise MarlkitError(str(node[_OPAQUE_KEY]))


def _build_value(value: Any, team: TeamSpec) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_build_value(item, team) for item in value)
    if not isinstance(value, Mapping):
        return value
    _reject_opaque(value)
    if _TEAM_KEY in value:
        return team
    if "_target_" in value:
        constructor = load_recipe(value, team)
        if not value.get("_partial_"):
            return constructor()
        return constructor if constructor.args or constructor.keywords else constructor.func
    return {key: _build_value(item, team) for key, item in value.items()}
