"""A W&B run for each marlkit run."""

import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb

from marlkit import Tracker, checked
from marlkit_wandb import connection

_MAX_NAME_LENGTH = 128


class WandbTracker(Tracker):
    """Calls W&B from a background thread, so that a slow server never blocks training.

    The W&B run opens at the first `log`. An exception in the thread is raised by a later call.

    Args:
        folder: The run directory. W&B writes its files to the `wandb/` subdirectory.
        project: The default is W&B's own setting, and otherwise "marlkit".
        entity: The default is W&B's own setting, and otherwise the account's default.
    """

    saved = ("run_id",)
    unsafe_settings = ("entity",)

    @checked
    def __init__(
        self,
        folder: Path,
        config: dict[str, Any] | None = None,
        name: str | None = None,
        group: str | None = None,
        project: str | None = None,
        entity: str | None = None,
        tags: tuple[str, ...] = (),
    ) -> None:
        self.run_id = secrets.token_hex(6)
        self._directory = folder.absolute()  # W&B's service may have another working directory
        self._mode = connection.choose_mode()
        settings = connection.get_settings()
        self._options: dict[str, Any] = {
            "config": config,
            "name": name and name[:_MAX_NAME_LENGTH],
            "group": group,
            "project": project or settings.project or "marlkit",
            "entity": entity,
            "tags": tags or None,
        }
        self.description = {
            "disabled": "W&B is disabled in its own settings.",
            "offline": f'Tracking with W&B, offline. To upload: wandb sync "{folder / "wandb"}"',
        }.get(
            self._mode,
            f"Tracking with W&B, online: the config, metrics, clip and system information go to "
            f"project {self._options['project']} at {settings.base_url}.",
        )
        self._executor = ThreadPoolExecutor(1, "wandb")
        self._run: Future[wandb.Run] | None = None
        self._pending_calls: list[Future[object]] = []

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        self._raise_background_errors()
        metric_row = {**metrics, "step": step}
        self._submit_call(lambda run: run.log(metric_row))

    def log_clip(self, path: Path, step: int) -> None:
        self._submit_call(
            lambda run: run.log({"clip": wandb.Video(str(path), format="gif"), "step": step})
        )

    def close(self, failed: bool = False) -> None:
        if self._run or failed:  # a sweep's failed job is recorded even if it logged nothing
            self._submit_call(lambda run: connection.finish_run(run, failed))
        self._executor.shutdown()
        self._raise_background_errors()

    def _open_run(self) -> wandb.Run:
        run = connection.open_run(self.run_id, self._mode, self._directory, self._options)
        if not run.offline:
            with suppress(OSError):  # stdout may be closed
                print(f"W&B: {run.url}", flush=True)
        return run

    def _submit_call(self, call: Callable[[wandb.Run], object]) -> None:
        if self._mode != "disabled":
            run = self._run = self._run or self._executor.submit(self._open_run)
            self._pending_calls.append(self._executor.submit(lambda: call(run.result())))

    def _raise_background_errors(self) -> None:
        while self._pending_calls and self._pending_calls[0].done():
            self._pending_calls.pop(0).result()
