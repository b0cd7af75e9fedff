"""Discovery and parsing of run directories, including incomplete and corrupt ones."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from marlkit.errors import MarlkitError, require
from marlkit.metrics import Row
from marlkit.report.credentials import Secrets, redact_config, redact_text
from marlkit.storage.bounded_yaml import read_yaml_text
from marlkit.storage.checkpoints import list_checkpoints
from marlkit.storage.metrics_csv import read_metrics
from marlkit.storage.run_directory import CONFIG, METRICS, SUMMARY, parse_summary

_SWEEP_CONFIG = "multirun.yaml"  # written by Hydra in the parent of a sweep's jobs
_RUN_SUBDIRECTORIES = ("checkpoints", "wandb")  # may contain copies of run files
_NON_METRIC_KEYS = ("intervals", "truncated_at")  # of a summary's evaluation


@dataclass
class RunRecord:
    """The config, summary and metric rows of one run directory.

    `config` has no credentials, and its interpolations are unresolved text.
    """

    directory: Path
    name: str
    config: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, Any] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    @property
    def status(self) -> str:
        return sanitise_text(str(self.summary.get("status", "not started")))

    @property
    def finished(self) -> bool:
        return self.status == "finished"

    @property
    def evaluation(self) -> dict[str, Any]:
        """The final evaluation's mean of each metric. A non-finite mean may be None."""
        evaluation = self.summary.get("evaluation") or {}
        return {name: mean for name, mean in evaluation.items() if name not in _NON_METRIC_KEYS}

    def get_progress(self, axis: str) -> float:
        """Return the last logged value of `axis`: "step" or "seconds"."""
        return self.rows[-1].get(axis, 0.0) if self.rows else 0.0

    def get_curve(self, metric: str, axis: str = "step") -> NDArray[np.float64]:
        """Return the finite logged points [2, P]: `axis`, then `metric`."""
        points = [(row.get(axis, math.nan), row.get(metric, math.nan)) for row in self.rows]
        point_array = np.reshape(points, (-1, 2))
        return point_array.compress(np.isfinite(point_array).all(1), axis=0).T

    def get_score(self, metric: str) -> float | None:
        """Return a finished run's finite `metric`: the final evaluation's, or the last logged."""
        last_logged_value = next(
            (row[metric] for row in reversed(self.rows) if metric in row), None
        )
        value = self.evaluation.get(metric, last_logged_value)
        if self.finished and isinstance(value, int | float) and math.isfinite(value):
            return float(value)
        return None

    def describe_problem(self, metric: str) -> str:
        """Return why the run has no score, or "" if its status is the only reason."""
        if self.finished and self.get_score(metric) is None:
            return f"no finite value of {metric}"
        return sanitise_text(str(self.summary.get("error") or ""))


def load_runs(paths: Iterable[str | Path]) -> list[RunRecord]:
    """Load each run in or under `paths` once. A corrupt run has the status "unreadable"."""
    directories: dict[Path, None] = {}
    for path in (Path(argument).expanduser() for argument in paths):
        require(path.is_dir(), f"{path} is not a directory")
        run_directories = _find_run_directories(path.resolve(), visited=set())
        require(run_directories, f"There are no runs in {path}")
        directories |= dict.fromkeys(run_directories)
    require(directories, "Name at least one run or sweep directory")
    # A run's name is its path without the common prefix, which is empty across Windows drives.
    path_parts_by_depth = zip(*(directory.parent.parts for directory in directories), strict=False)
    prefix_length = len(
        list(takewhile(lambda path_parts: len(set(path_parts)) == 1, path_parts_by_depth))
    )
    directories_by_real_path = {directory.resolve(): directory for directory in directories}
    secrets: Secrets = {}
    return [
        _read_run(directory, "/".join(directory.parts[prefix_length:]), secrets)
        for directory in directories_by_real_path.values()
    ]


def sanitise_text(text: str) -> str:
    """Replace control characters, including newlines and terminal escapes, with spaces."""
    return "".join(character if character.isprintable() else " " for character in text)


def _find_run_directories(directory: Path, visited: set[Path]) -> list[Path]:
    """Search `directory` recursively. `visited` breaks cycles of symbolic links."""
    visited.add(directory.resolve())
    has_run_file = (directory / CONFIG).is_file() or (directory / METRICS).is_file()
    has_trained = bool(list_checkpoints(directory)) or (
        has_run_file and (directory / SUMMARY).is_file()
    )
    is_sweep = (directory / _SWEEP_CONFIG).is_file()
    nested_runs = []
    for child in sorted(directory.iterdir()):
        is_run_output = has_trained and child.name in _RUN_SUBDIRECTORIES
        is_skipped = is_run_output or child.name.startswith(".") or not child.is_dir()
        if not is_skipped and child.resolve() not in visited:
            # A sweep's job is included even if it exited before writing any file.
            nested_runs += _find_run_directories(child, visited) or ([child] if is_sweep else [])
    # The parent of other runs may have an unrelated config.yaml or metrics.csv.
    is_run = has_trained or (has_run_file and not nested_runs)
    return [directory, *nested_runs] if is_run else nested_runs


def _read_run(directory: Path, run_name: str, secrets: Secrets) -> RunRecord:
    run = RunRecord(directory, run_name)
    try:
        run.config = redact_config(_parse_config(directory / CONFIG), secrets)
        summary = parse_summary(directory)
        for key in ("evaluation", "choices"):
            is_mapping = isinstance(summary.get(key) or {}, dict)
            require(is_mapping, f"{SUMMARY}: '{key}' is not a JSON object")
        run.summary = summary
        run.rows = read_metrics(directory / METRICS)
    except (OSError, MarlkitError) as error:
        # Only the first line: a parser's further lines quote the file, which may contain a secret.
        message = str(error).replace(f"{directory}{os.sep}", "").partition("\n")[0]
        run.summary |= {"status": "unreadable", "error": message}
    run.name = sanitise_text(redact_text(run_name, secrets))
    for key in ("error", "opponent"):
        if run.summary.get(key):
            run.summary[key] = redact_text(str(run.summary[key]), secrets)
    return run


def _parse_config(path: Path) -> dict[str, Any]:
    try:
        config = yaml.safe_load(read_yaml_text(path)) if path.exists() else {}
    except yaml.YAMLError, ValueError, KeyError, AttributeError:  # a scalar has an invalid tag
        config = None
    if not isinstance(config, dict):
        raise MarlkitError(f"{path} is not a mapping of plain values")
    return config
