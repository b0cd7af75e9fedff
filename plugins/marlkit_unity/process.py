"""Locates a Unity build's executable, and runs it as a child process that exits with the run.

The launcher of `mlagents_envs` corrupts paths that contain ".app", ".exe" or brackets.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from marlkit import MarlkitError, require

SUFFIXES = {"win32": (".exe",), "darwin": (".app",)}.get(sys.platform, (".x86_64", ".x86"))
LOG_TAIL_BYTES, LOG_TAIL_LINES = 2000, 5
# Kills its process group after a line of input, or at end of input if the run itself was killed.
WATCHDOG_COMMAND = ("/bin/sh", "-c", "trap '' HUP INT TERM USR1 USR2; read _; kill -KILL 0")


def find_executable(build: Path) -> Path:
    """Resolve `build`: an executable or bundle, with or without its suffix, or its directory."""
    build = build.expanduser().absolute()
    candidate_paths = [build, *(Path(f"{build}{suffix}") for suffix in SUFFIXES)]
    build_paths = list(filter(_is_build, candidate_paths))[:1]
    if not build_paths and build.is_dir():
        build_paths = sorted(
            filter(_is_build, (p for p in build.iterdir() if p.suffix in SUFFIXES))
        )
    if len(build_paths) == 1 and build_paths[0].is_dir():
        build_paths = sorted(filter(_is_build, build_paths[0].glob("Contents/MacOS/*")))
    require(build_paths, f"There is no Unity build for this system at {build}")
    build_names = ", ".join(path.name for path in build_paths)
    require(len(build_paths) == 1, f"{build} contains several builds; specify one of {build_names}")
    require(
        os.access(build_paths[0], os.X_OK),
        f"{build_paths[0]} is not executable; run chmod +x on it",
    )
    return build_paths[0]


def _is_build(path: Path) -> bool:
    """Return whether `path` is a file or a macOS bundle, other than an auxiliary file."""
    is_auxiliary = path.name.startswith((".", "UnityCrashHandler"))
    return not is_auxiliary and (path.is_file() or (path / "Contents" / "MacOS").is_dir())


class PlayerProcess:
    """A running build, in a separate process group.

    A signal to the run's process group does not reach the build, so the run can finish its rollout
    and save a checkpoint.
    """

    def __init__(self, executable: Path, arguments: Sequence[str]) -> None:
        if "-logfile" not in map(str.lower, arguments):
            arguments = [*arguments, "-logFile", "-"]
        with ExitStack() as resources:
            self._log = resources.enter_context(tempfile.TemporaryFile("a+b"))
            process_group = None
            if sys.platform != "win32":
                watchdog = subprocess.Popen(
                    WATCHDOG_COMMAND, stdin=subprocess.PIPE, process_group=0
                )
                resources.callback(watchdog.communicate, b"\n")
                process_group = watchdog.pid
            try:
                self._process = psutil.Popen(
                    [executable, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=self._log,
                    stderr=self._log,
                    env=_build_environment(),
                    process_group=process_group,
                    creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
                )
            except OSError as error:
                raise MarlkitError(
                    f"Cannot start {executable}: {error.strerror}. Is it a build for this system?"
                ) from error
            self._resources = resources.pop_all()

    def get_exit_code(self) -> int | None:
        exit_code: int | None = self._process.poll()
        return exit_code

    def read_log_tail(self) -> str:
        """Return the last lines of the player's log, formatted for an error message."""
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return "\n  ".join([" Its log ends:", *lines[-LOG_TAIL_LINES:]]) if lines else ""

    def stop(self, grace_seconds: float) -> None:
        """Wait up to `grace_seconds` for the player to exit, then kill it and its descendants."""
        with self._resources:  # the watchdog then kills the orphans of a player that crashed
            processes: list[psutil.Process] = [self._process]
            with suppress(psutil.Error):
                processes += self._process.children(recursive=True)
                self._process.wait(grace_seconds)
            for process in processes:
                with suppress(psutil.Error):
                    process.kill()
            self._process.wait()


def _build_environment() -> dict[str, str]:
    """Return the player's environment variables, with its gRPC client's proxy off for loopback."""
    excluded_hosts = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", ""))  # noqa: SIM112
    return {**os.environ, "no_grpc_proxy": f"localhost,127.0.0.1,{excluded_hosts}".rstrip(",")}
