"""Checkpoint files: tensors and plain data only, so that loading one runs no code.

Every checkpoint holds `format`, `step` and `network`. Step checkpoints also hold `processes`:
the state from which each process resumes training. Those of a co-trained run also hold
`team_networks`: both networks, by team index.
"""

import io
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from marlkit.errors import MarlkitError, require, warn
from marlkit.networks.agent import Network
from marlkit.storage import run_directory
from marlkit.storage.atomic_write import open_atomic
from marlkit.storage.trust import record_trusted

FORMAT = 2
DIRECTORY = run_directory.CHECKPOINTS
BEST = "best.pt"
_MAX_STEP_CHECKPOINTS = 2  # the newest, and one fallback

# One network, or those of a run by team index, with the run's own first.
type Networks = Network | Mapping[int, Network]


class CorruptCheckpointError(MarlkitError):
    pass


def write_checkpoint(
    path: Path,
    networks: Networks,
    step: int,
    before_rename: Callable[[], None] = lambda: None,
    **extra: Any,
) -> None:
    """Write atomically. `before_rename` is called once the temporary file is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    networks = {0: networks} if isinstance(networks, Network) else networks
    team_networks = {index: network.to_plain() for index, network in networks.items()}
    content = {"format": FORMAT, "step": step, "network": next(iter(team_networks.values()))}
    if len(team_networks) > 1:
        content["team_networks"] = team_networks
    for network_data in team_networks.values():
        if recipe := network_data["recipe"]:
            record_trusted(recipe)  # this process has built the network, so the recipe is trusted
    with open_atomic(path) as file:
        try:
            torch.save(content | extra, file)
        except RuntimeError as error:
            # torch masks a write error with the error from closing the archive.
            raise error.__context__ or error from None
        file.flush()
        before_rename()


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if corrupt_member := archive.testzip():  # torch.load ignores the checksums
                raise zipfile.BadZipFile(corrupt_member)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        ValueError,
        EOFError,
    ) as error:
        raise CorruptCheckpointError(
            f"{path} is corrupt, or is not a marlkit checkpoint"
        ) from error
    require(
        isinstance(content, dict) and "format" in content, f"{path} is not a marlkit checkpoint"
    )
    require(
        content["format"] <= FORMAT,
        f"{path} has format {content['format']}, and this marlkit reads up to {FORMAT}: upgrade it",
    )
    return dict(content)


def serialise_state(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def deserialise_state(payload: bytes) -> dict[str, Any]:
    return dict(torch.load(io.BytesIO(payload), map_location="cpu", weights_only=True))


def format_step_name(step: int) -> str:
    return f"step_{step:012}.pt"


def list_checkpoints(run: Path) -> list[Path]:
    """Return the step checkpoints in the run directory `run`, newest first."""
    return sorted(run.glob(run_directory.STEP_CHECKPOINT_PATTERN), reverse=True)


def write_step_checkpoint(
    run: Path,
    networks: Networks,
    step: int,
    states: list[dict[str, Any]],
    before_rename: Callable[[], None] = lambda: None,
) -> None:
    path = run / DIRECTORY / format_step_name(step)
    write_checkpoint(path, networks, step, before_rename, processes=states)
    # A checkpoint with a later step was found to be corrupt when the run resumed.
    valid_paths = [candidate for candidate in list_checkpoints(run) if candidate <= path]
    for stale_path in set(list_checkpoints(run)) - set(valid_paths[:_MAX_STEP_CHECKPOINTS]):
        stale_path.unlink()


def read_latest(run: Path) -> dict[str, Any]:
    for path in list_checkpoints(run):
        try:
            return read_checkpoint(path)
        except CorruptCheckpointError as error:
            warn(f"{error}. Falling back to the previous checkpoint.")
    raise MarlkitError(f"{run} contains no usable checkpoint")


def read_run_or_checkpoint(path: Path) -> dict[str, Any]:
    """Return the checkpoint at `path`, or the latest one if `path` is a run directory."""
    require(path.exists(), f"{path} does not exist")
    return read_latest(path) if path.is_dir() else read_checkpoint(path)


def is_co_trained(path: Path) -> bool:
    """Return whether the run directory or checkpoint at `path` has a network for each team."""
    return "team_networks" in read_run_or_checkpoint(path)


def read_network(path: Path, team_index: int | None = None) -> dict[str, Any]:
    """Return a `Network.to_plain()` from a run directory or checkpoint.

    `team_index` selects one of a co-trained run's networks; the default is the run's own team.
    """
    require(team_index in (None, 0, 1), f"team_index={team_index!r}: should be 0 or 1")
    checkpoint = read_run_or_checkpoint(path)
    return dict(checkpoint.get("team_networks", {}).get(team_index, checkpoint["network"]))
