"""The bridge to Unity, and ML-Agents ONNX import and export."""

from pathlib import Path
from typing import TYPE_CHECKING

from marlkit_conf import marlkit_config_package

from marlkit import Command, hookimpl

if TYPE_CHECKING:
    from marlkit import Policy, TeamSpec

__all__ = ["marlkit_command", "marlkit_config_package", "marlkit_load_policy"]


@hookimpl
def marlkit_load_policy(path: Path, team: TeamSpec) -> Policy | None:
    """Load an ML-Agents `.onnx` file, or a directory that contains one for each role."""
    candidate_paths = sorted(path.iterdir()) if path.is_dir() else [path]
    onnx_paths = [file for file in candidate_paths if file.suffix.lower() == ".onnx"]
    if not onnx_paths:
        return None
    from marlkit_unity.policy import OnnxPolicy, select_files_by_slot

    return OnnxPolicy(
        team,
        select_files_by_slot(onnx_paths, team) if path.is_dir() else onnx_paths * team.num_agents,
    )


@hookimpl
def marlkit_command() -> Command:
    return Command("export", "write a run's team as ONNX files for Unity", _run_export)


def _run_export(argv: list[str]) -> None:
    from marlkit_unity.export import main

    main(argv)
