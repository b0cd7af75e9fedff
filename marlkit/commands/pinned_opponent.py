"""A run's private copy of the policy file that it is trained or evaluated against.

The copy is `checkpoints/opponent/DIGEST/policy*`. DIGEST identifies the path in `config.yaml`, so
the copy is not used if that path is changed.
"""

import glob
import hashlib
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from omegaconf import DictConfig, OmegaConf

from marlkit.acting.policies import NetworkPolicy
from marlkit.errors import require
from marlkit.interfaces import Opponent
from marlkit.storage import checkpoints
from marlkit.storage.redaction import redact_secrets

_POLICY_KEYS = ("policy", "yardstick")  # of Frozen and SelfPlay
_NAMED_POLICIES = ("random", "scripted", "pretrained")
_COPY_DIRECTORY = Path(checkpoints.DIRECTORY, "opponent")
_COPY_FILE_STEM = "policy"


def _find_copy_directory(config: DictConfig, run_directory: Path) -> tuple[str, Path] | None:
    """Return the key of `config.opponent` that is a path, and the directory for its copy."""
    node = config.get("opponent")
    settings: Any = OmegaConf.to_container(node) if isinstance(node, DictConfig) else {}
    for key in _POLICY_KEYS:
        if settings.get(key) not in (None, *_NAMED_POLICIES):
            digest = hashlib.sha256(str(settings[key]).encode()).hexdigest()[:8]
            return key, run_directory / _COPY_DIRECTORY / digest
    return None


def find_pinned_opponent(config: DictConfig, run_directory: Path) -> tuple[str, str] | None:
    """Return a key of `config.opponent` and the path of its pinned copy, if the run has one."""
    if location := _find_copy_directory(config, run_directory):
        key, directory = location
        if path := min(directory.glob(f"{_COPY_FILE_STEM}*"), default=None):
            require("${" not in str(path), f"{path} would be read as an interpolation: rename it")
            return key, str(path)
    return None


def pin_opponent(config: DictConfig, opponent: Opponent | None, run_directory: Path) -> None:
    """Copy the policy that `config.opponent` names into `run_directory`, if it is a path."""
    location = _find_copy_directory(config, run_directory)
    if opponent is None or location is None:
        return
    key, directory = location
    source_path = Path(str(config.opponent[key])).expanduser()
    is_loaded = isinstance(opponent.yardstick, NetworkPolicy) or source_path.exists()
    if opponent.yardstick_name != redact_secrets(str(config.opponent[key])) or not is_loaded:
        return  # a third-party opponent, for which the key has another meaning
    directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "new")
        staging_directory.mkdir()
        if isinstance(opponent.yardstick, NetworkPolicy):
            # Write the loaded weights: a source run in progress may have a newer checkpoint.
            checkpoints.write_checkpoint(
                staging_directory / f"{_COPY_FILE_STEM}.pt", opponent.yardstick.network, 0
            )
        else:
            _copy_policy_files(
                source_path, staging_directory / f"{_COPY_FILE_STEM}{''.join(source_path.suffixes)}"
            )
        if directory.exists():
            directory.rename(Path(temporary_directory, "old"))
        staging_directory.rename(directory)


def _copy_policy_files(source: Path, destination: Path) -> None:
    if source.is_file():
        shutil.copyfile(source, destination)
        # ONNX external data.
        for weights_path in source.parent.glob(f"{glob.escape(source.name)}.data"):
            shutil.copyfile(weights_path, destination.with_name(weights_path.name))
    elif model_paths := list(source.glob("*.onnx*", case_sensitive=False)):
        destination.mkdir()  # omit the checkpoints and logs that ML-Agents writes beside its models
        for model_path in filter(Path.is_file, model_paths):
            shutil.copyfile(model_path, destination / model_path.name)
    else:
        shutil.copytree(source, destination)
