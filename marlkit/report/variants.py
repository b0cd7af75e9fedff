"""Grouping runs into tasks, and into variants whose runs differ only by seed."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from marlkit.report.labels import (
    LabelSource,
    Settings,
    format_term,
    format_value,
    group_by,
    make_hashable,
    make_labels,
)
from marlkit.report.runs import RunRecord, sanitise_text

_IGNORED_KEYS = (
    *("seed", "tracker", "threads", "clip"),
    *("log_every", "evaluate_every", "episodes", "checkpoint_seconds"),
)
# These select the critic's input, the process count or the seeding, and do not define the task.
_NON_TASK_ENV_KEYS = (
    *("env.state", "env.use_state", "env.team_in_state"),
    *("env.workers", "env.unity.players", "env.seed_episodes"),
)
_LEARNER_SUBGROUPS = ("critic", "exploration")
_TARGET_SUFFIX = "._target_"


class Task(NamedTuple):
    """An env's settings, the trained team and the evaluation opponent: what a score depends on."""

    label: str = "unknown env"
    env_name: str | None = None  # the `env=` choice or class name; None without a config


@dataclass
class Variant:
    """Runs with the same settings.

    Attributes:
        label: Distinct among all variants. It starts with the task's label if there are several.
        algorithm: Distinct within `task`, and equal for the same method on other tasks. The default
            is `label`.
    """

    label: str
    settings: Settings
    runs: list[RunRecord] = field(default_factory=list)
    task: Task = field(default_factory=Task)
    algorithm: str = ""

    def __post_init__(self) -> None:
        self.algorithm = self.algorithm or self.label

    def scores(self, metric: str) -> list[float]:
        """Return the score of each run that has one."""
        return [score for run in self.runs if (score := run.get_score(metric)) is not None]

    @property
    def choices(self) -> Settings:
        """The name chosen in each config group, or `{}` if no run recorded them."""
        summaries = (run.summary for run in self.runs)
        recorded_choices: Settings = next(
            filter(None, (summary.get("choices") for summary in summaries)), {}
        )
        return {
            group: name for group, name in recorded_choices.items() if group not in _IGNORED_KEYS
        }

    @property
    def classes(self) -> Settings:
        """The class name of each component."""
        return {
            key.removesuffix(_TARGET_SUFFIX): str(target).rpartition(".")[2]
            for key, target in self.settings.items()
            if key.endswith(_TARGET_SUFFIX)
        }


def group_runs(runs: Iterable[RunRecord]) -> list[Variant]:
    """Return the labelled variants of `runs`, in order of first appearance."""
    # A run without a config is a separate variant.
    groups = group_by(runs, lambda run: make_hashable(_get_settings(run) or run.directory))
    variants = [Variant(group[0].name, _get_settings(group[0]), group) for group in groups.values()]
    configured_variants = [variant for variant in variants if variant.settings]
    _assign_tasks(configured_variants)
    tasks = {variant.task for variant in configured_variants}
    for variant in variants:
        if not variant.settings and not variant.runs[0].finished and len(tasks) == 1:
            [variant.task] = tasks  # it has no score, so it needs no separate ranking
    has_several_tasks = len({variant.task for variant in variants}) > 1
    _assign_algorithms(configured_variants, has_several_tasks)
    for variant in configured_variants:
        prefix = f"{variant.task.label} " if has_several_tasks else ""
        variant.label = prefix + variant.algorithm
    return variants


def get_task_settings(run: RunRecord) -> Settings:
    """Return the settings of `run` that define its task, except the evaluation opponent."""
    return {
        key: value
        for key, value in _flatten_config({"env": run.config.get("env")})
        if key not in _NON_TASK_ENV_KEYS
    } | {"team": run.config.get("team", 0)}


def _get_settings(run: RunRecord) -> Settings:
    config = {key: value for key, value in run.config.items() if key not in _IGNORED_KEYS}
    return dict(_flatten_config(config))


def _flatten_config(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flatten_config(value, f"{prefix}{key}.")
        elif value is not None:
            yield sanitise_text(f"{prefix}{key}"), value


def _list_opponents(variant: Variant) -> list[Any]:
    return [run.summary["opponent"] for run in variant.runs if "opponent" in run.summary]


def _assign_tasks(variants: Sequence[Variant]) -> None:
    task_groups: list[tuple[Settings, list[Variant]]] = []
    variants_by_env = group_by(
        variants, lambda variant: make_hashable(get_task_settings(variant.runs[0]))
    )
    for env_variants in variants_by_env.values():
        # A variant whose runs did not start has no recorded opponent, so use the first task.
        recorded_opponents = [
            opponent for variant in env_variants for opponent in _list_opponents(variant)
        ]
        variants_by_opponent: dict[Hashable, list[Variant]] = {}
        for variant in env_variants:
            opponent = (_list_opponents(variant) or recorded_opponents or [None])[0]
            variants_by_opponent.setdefault(make_hashable(opponent), []).append(variant)
        settings = get_task_settings(env_variants[0].runs[0])
        task_groups += [
            (settings | {"opponent": key}, group) for key, group in variants_by_opponent.items()
        ]

    env_names = [_get_env_name(group) for _, group in task_groups]
    label_sources = [
        LabelSource([], settings, terms=[format_term("env", name)] if name else [])
        for (settings, _), name in zip(task_groups, env_names, strict=True)
    ]
    labels = make_labels(label_sources, [Task().label] * len(label_sources))
    for (_, group), label, env_name in zip(task_groups, labels, env_names, strict=True):
        for variant in group:
            variant.task = Task(label, env_name)


def _get_env_name(variants: Sequence[Variant]) -> str | None:
    candidate_names = [
        *(variant.choices.get("env") for variant in variants),
        variants[0].classes.get("env"),
    ]
    return next((format_value(name) for name in candidate_names if name), None)


def _assign_algorithms(variants: Sequence[Variant], has_several_tasks: bool) -> None:
    """Label each variant by its differences within a task, so that per-task presets are omitted."""
    has_choices = all(variant.choices for variant in variants)
    label_sources, learner_terms = [], []
    for variant in variants:
        components = variant.choices if has_choices else variant.classes
        top_level_components = {
            group: name
            for group, name in components.items()
            if group not in _LEARNER_SUBGROUPS and "." not in group
        }
        learner_terms.append(format_term("learner", components.get("learner")))
        levels = top_level_components, components, variant.classes
        terms = learner_terms[-1:] if has_several_tasks else []
        label_sources.append(LabelSource(levels, variant.settings, variant.task, terms))
    for variant, label in zip(variants, make_labels(label_sources, learner_terms), strict=True):
        variant.algorithm = label
