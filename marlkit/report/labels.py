"""Short, distinct labels for configs, made from the settings in which they differ."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from marlkit.report.runs import sanitise_text

Settings = dict[str, Any]  # by dotted key

_MAX_LABEL_VALUES = 3


@dataclass
class LabelSource:
    """One config to label.

    Attributes:
        levels: Mappings of choices, from general to specific. A label includes a level's key only
            if the earlier levels leave the config ambiguous, so implied choices are omitted.
        settings: The individual values, used after the last of `levels`.
        scope: A key enters a label only if it differs between two configs of equal `scope`.
        terms: The label's `key=value` terms. Initial terms are kept.
    """

    levels: Sequence[Settings]
    settings: Settings
    scope: Hashable = None
    terms: list[str] = field(default_factory=list)


def make_labels(sources: Sequence[LabelSource], defaults: Sequence[str]) -> list[str]:
    """Return one label per source, distinct within a scope. `defaults` replace empty labels."""
    for peers in group_by(sources, lambda source: tuple(source.terms)).values():
        _append_level_terms(peers, level=0)
    labels = []
    label_counts: Counter[Hashable] = Counter()
    for source, default_label in zip(sources, defaults, strict=True):
        label = " ".join(source.terms) or default_label
        label_counts[source.scope, label] += (
            1  # exceeds 1 for values with equal text, such as 1 and "1"
        )
        occurrence_count = label_counts[source.scope, label]
        labels.append(label if occurrence_count == 1 else f"{label} #{occurrence_count}")
    return labels


def _append_level_terms(peers: Sequence[LabelSource], level: int) -> None:
    if level == len(peers[0].levels):
        _append_value_terms(peers)
        return
    differing_keys = _find_scoped_keys(peers, lambda source: source.levels[level])
    for source in peers:
        choices = source.levels[level]
        source.terms += [format_term(key, choices[key]) for key in differing_keys if key in choices]
    for group in _partition(peers, differing_keys, lambda source: source.levels[level]):
        _append_level_terms(group, level + 1)


def _append_value_terms(peers: Sequence[LabelSource]) -> None:
    """Append a term per differing key; above `_MAX_LABEL_VALUES`, only identifying terms."""
    differing_keys = _find_scoped_keys(peers, _get_settings)
    if len(differing_keys) <= _MAX_LABEL_VALUES:
        for source in peers:
            source.terms += [format_term(key, source.settings.get(key)) for key in differing_keys]
        return
    pending_groups = [(peers, len(differing_keys))]
    while pending_groups:
        group, omitted_count = pending_groups.pop()
        if next_keys := _find_scoped_keys(group, _get_settings)[:1]:
            for source in group:
                source.terms.append(format_term(next_keys[0], source.settings.get(next_keys[0])))
            subgroups = _partition(group, next_keys, _get_settings)
            pending_groups += [(subgroup, omitted_count - 1) for subgroup in subgroups]
        elif omitted_count:
            for source in group:
                source.terms.append(f"(+{omitted_count} more)")


def _get_settings(source: LabelSource) -> Settings:
    return source.settings


def _find_scoped_keys(
    peers: Sequence[LabelSource], get_values: Callable[[LabelSource], Settings]
) -> list[str]:
    scopes = group_by(peers, lambda source: source.scope).values()
    keys_by_scope = (
        find_differing_keys([get_values(source) for source in scope]) for scope in scopes
    )
    return list(dict.fromkeys(key for scope_keys in keys_by_scope for key in scope_keys))


def _partition(
    peers: Sequence[LabelSource], keys: Sequence[str], get_values: Callable[[LabelSource], Settings]
) -> Iterable[list[LabelSource]]:
    return group_by(
        peers, lambda source: make_hashable([get_values(source).get(key) for key in keys])
    ).values()


def group_by[T, K: Hashable](items: Iterable[T], get_key: Callable[[T], K]) -> dict[K, list[T]]:
    """Group `items` by key, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[get_key(item)].append(item)
    return dict(groups)


def find_differing_keys(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the keys whose value is not the same in all `mappings`. A missing value is None."""
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [
        key for key in keys if len({make_hashable(mapping.get(key)) for mapping in mappings}) > 1
    ]


def make_hashable(value: Any) -> Hashable:
    """Convert a parsed YAML value, so that equal values, including NaN, give equal results."""
    match value:
        case dict():
            return frozenset((key, make_hashable(item)) for key, item in value.items())
        case list() | tuple():
            return tuple(map(make_hashable, value))
        case set():
            return frozenset(value)
        case float() if math.isnan(value):
            return "nan"
    scalar: Hashable = value
    return scalar


def format_value(value: Any) -> str:
    """Format a setting's value as it would be written in an override."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str):
        value = json.dumps(value, separators=(",", ":"), default=str, skipkeys=True)
    return sanitise_text(value)


def format_term(key: str, value: Any) -> str:
    return f"{sanitise_text(key)}={format_value(value)}"
