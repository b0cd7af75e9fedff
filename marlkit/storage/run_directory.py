"""The files of a run, and the lock that enforces a single writer."""

import json
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from importlib.metadata import distributions, entry_points
from itertools import takewhile
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from marlkit.discovery import GROUP
from marlkit.errors import MarlkitError, require
from marlkit.storage.atomic_write import write_text
from marlkit.storage.text_files import CorruptFileError, read_text

CONFIG = "config.yaml"
METRICS = "metrics.csv"
SUMMARY = "summary.json"
CURVES = "curves.png"
CLIP = "clip.gif"
CHECKPOINTS = "checkpoints"
# Exactly the names that training writes, so that it never loads or deletes a user's renamed copy.
STEP_CHECKPOINT_PATTERN = f"{CHECKPOINTS}/step_{'[0-9]' * 12}.pt"

_RUN_FILES = (CONFIG, METRICS, SUMMARY, CURVES, CLIP, CHECKPOINTS)
_LIBRARIES = ("torch", "numpy", "numba", "hydra-core", "wandb", "mlagents-envs")


def make_default_path() -> Path:
    return Path("runs", f"{datetime.now():%Y-%m-%d_%H-%M-%S_%f}")


def contains_run(directory: Path) -> bool:
    has_run_file = (directory / CONFIG).exists() or (directory / METRICS).exists()
    return has_run_file or any(directory.glob(STEP_CHECKPOINT_PATTERN))


@contextmanager
def lock_run_directory(directory: Path, resume: bool) -> Iterator[None]:
    """Create and lock `directory`. Unless `resume`, raise if it contains any of `_RUN_FILES`.

    On exit, remove the lock file and any empty directories, if this call created them.
    """
    lock_path = directory / ".lock"
    new_paths = list(takewhile(lambda path: not path.exists(), [lock_path, *lock_path.parents]))
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout:
        raise MarlkitError(f"Another process is training in {directory}") from None
    with lock:
        try:
            if not resume:
                _require_no_run_files(directory)
            yield
        finally:
            with suppress(OSError):  # raised at the first directory that is not empty
                for path in new_paths:
                    path.unlink() if path == lock_path else path.rmdir()


def _require_no_run_files(directory: Path) -> None:
    existing_file_names = [
        file_name for file_name in _RUN_FILES if os.path.lexists(directory / file_name)
    ]
    is_run = {CONFIG, SUMMARY} <= set(existing_file_names) or any(
        directory.glob(STEP_CHECKPOINT_PATTERN)
    )
    require(not is_run, f"{directory} already holds a run: resume it, or choose another directory")
    require(
        not existing_file_names,
        f"{directory} already contains {', '.join(existing_file_names)}, "
        "which a run would overwrite: choose another directory",
    )


def write_summary(directory: Path, summary: Mapping[str, Any]) -> None:
    """Write `summary.json` as strict JSON: NaN and infinity become null."""
    finite_summary = json.loads(json.dumps(summary), parse_constant=lambda _: None)
    write_text(directory / SUMMARY, json.dumps(finite_summary, indent=2) + "\n")


def parse_summary(directory: Path) -> dict[str, Any]:
    """Return the content of `summary.json`, or `{}` if the file is missing.

    Raises:
        CorruptFileError: The file is not a JSON object.
    """
    path = directory / SUMMARY
    try:
        summary = json.loads(read_text(path)) if path.exists() else {}
    except (json.JSONDecodeError, RecursionError) as error:
        raise CorruptFileError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(summary, dict):
        raise CorruptFileError(f"{path} is not a JSON object")
    return summary


def read_summary(directory: Path) -> dict[str, Any]:
    """Like `parse_summary`, but return `{}` for a corrupt file, which training can rewrite."""
    try:
        return parse_summary(directory)
    except CorruptFileError:
        return {}


@cache
def get_versions() -> Mapping[str, str]:
    """Return the versions of Python, the main libraries, and every package with a plugin."""
    packages = [entry_point.dist for entry_point in entry_points(group=GROUP) if entry_point.dist]
    packages += [
        package for library_name in _LIBRARIES for package in distributions(name=library_name)
    ]
    return {"python": platform.python_version()} | {
        package.name: package.version for package in packages
    }
