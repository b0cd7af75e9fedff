"""Parsing of `key=value` command-line overrides."""

import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from marlkit.errors import MarlkitError, require

# A stored config may lack these keys although its `_target_` accepts them.
_OPTIONAL_KEYS = ("env.max_steps", "env.teams")

_HYDRA_GRAMMAR_PREFIX = re.compile(
    r"[\[{]|(choice|range|interval|glob|sort|shuffle|tag|int|float)\("
)
_PATH_CHARACTER = re.compile(r"[\\/()'&=#]|[^\x00-\x7f]")
# In `C:\a\,D:\b`, the backslash ends a Windows path and does not escape the comma.
_ESCAPED_COMMA = re.compile(r"\\,(?![A-Za-z]:[\\/]|\\\\)")
_SWEEP_ELEMENT = re.compile(
    rf"""(?:^|,)\s*('[^']*'(?=,|$)|"[^"]*"(?=,|$)|(?:{_ESCAPED_COMMA.pattern}|[^,])*)"""
)


def quote_paths(arguments: Sequence[str], sweep: bool = False) -> list[str]:
    """Quote values that Hydra's grammar would reject or alter, such as Windows paths.

    With `sweep`, each comma-separated element is quoted separately, and only if it is a path.
    """
    return [_quote_argument(argument, sweep) for argument in arguments]


def _quote_argument(argument: str, is_sweep: bool) -> str:
    key, _, value = argument.partition("=")
    if key.startswith("-") or _HYDRA_GRAMMAR_PREFIX.match(value) or "${" in value:
        return argument
    if not _PATH_CHARACTER.search(value):
        return argument
    elements = _SWEEP_ELEMENT.findall(value) if is_sweep else [value]
    return f"{key}={','.join(map(_quote_element, elements))}"


def _quote_element(element: str) -> str:
    if element.startswith(("'", '"')) or not _PATH_CHARACTER.search(element):
        return element
    return QuotedString(_ESCAPED_COMMA.sub(",", element), Quote.single).with_quotes()


def parse_key(argument: str) -> str:
    require("=" in argument, f"'{argument}' should have the form key=value")
    return argument.partition("=")[0].lstrip("+")


def parse_overrides(arguments: Sequence[str]) -> list[Override]:
    overrides = OverridesParser.create().parse_overrides(quote_paths(arguments))
    for override in overrides:
        require(
            not override.is_sweep_override(),
            f"{override.key_or_group} takes one value here, not a list",
        )
    return overrides


def apply_overrides(config: DictConfig, arguments: Sequence[str]) -> None:
    """Change the values of a config that is already composed."""
    OmegaConf.set_struct(config, True)
    for override in parse_overrides(arguments):
        key = override.key_or_group
        value: Any = override.value()
        adds_key = override.is_add() or override.is_force_add() or key in _OPTIONAL_KEYS
        try:
            OmegaConf.update(config, key, value, force_add=adds_key)
        except OmegaConfBaseException:
            raise MarlkitError(f"There is no setting '{key}'") from None
