"""A run's standard output: messages, and progress as a live bar on a terminal or as plain lines."""

import errno
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from marlkit.storage.redaction import redact_secrets

_LINE_INTERVAL_SECONDS = 10
_METRIC_FORMATS = {"win": ".0%", "return": ".3f", "opponent/return": ".3f", "length": ".0f"}


class ProgressDisplay:
    """Prints if `visible`. A closed standard output calls `on_output_closed` instead of raising."""

    def __init__(self, visible: bool, on_output_closed: Callable[[], None]) -> None:
        console = Console()
        text_column = TextColumn("{task.description}", markup=False)
        columns = BarColumn(bar_width=12), TaskProgressColumn(), text_column
        self._bar = Progress(*columns, console=console, refresh_per_second=2)
        self._task = self._bar.add_task("starting", total=1.0)
        self._visible = visible
        self._is_live = visible and console.is_terminal
        self._on_output_closed = on_output_closed
        self._next_line_time = -math.inf

    @contextmanager
    def open_bar(self) -> Iterator[None]:
        if self._is_live:
            with self._catch_closed_output():
                self._bar.start()
        try:
            yield
        finally:
            if self._is_live:
                with self._catch_closed_output():
                    self._bar.stop()

    def print_lines(self, *lines: str) -> None:
        if self._visible:
            with self._catch_closed_output():
                print(redact_secrets("\n".join(lines)), flush=True)

    def show_progress(
        self, step: int, seconds: float, progress: float, metrics: Mapping[str, float]
    ) -> None:
        """`progress` is the fraction of the budget that has been used."""
        progress = min(progress, 1.0)
        remaining_time = timedelta(seconds=round(seconds * (1 / progress - 1))) if progress else "?"
        fields = [f"step {step:,}", f"{step / seconds:,.0f} steps/s", f"{remaining_time} remaining"]
        fields += [
            f"{metric_name} {metrics[metric_name]:{format_spec}}"
            for metric_name, format_spec in _METRIC_FORMATS.items()
            if metric_name in metrics
        ]
        line = "  ".join(fields)
        if self._is_live:
            self._bar.update(self._task, completed=progress, description=line)
        elif progress == 1 or time.monotonic() >= self._next_line_time:
            self._next_line_time = time.monotonic() + _LINE_INTERVAL_SECONDS
            self.print_lines(line)

    @contextmanager
    def _catch_closed_output(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):  # a closed pipe, a closed terminal
                raise
            with suppress(OSError):  # the stream may have no file descriptor
                _redirect_closed_output()
            self._on_output_closed()


def _redirect_closed_output() -> None:
    """Point stdout, and stderr if it is the same file, at the null device."""
    stdout, stderr = sys.stdout.fileno(), sys.stderr.fileno()
    descriptors = (stdout, stderr) if os.path.sameopenfile(stdout, stderr) else (stdout,)
    with Path(os.devnull).open("wb") as null_device:
        for descriptor in descriptors:
            os.dup2(null_device.fileno(), descriptor)
