"""Isolation of a run from its tracker's exceptions."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from marlkit.errors import warn
from marlkit.interfaces import Tracker
from marlkit.storage.redaction import redact_secrets


class SafeTracker(Tracker):
    """Forwards every call to `tracker`, if there is one, until it first raises."""

    def __init__(self, tracker: Tracker | None) -> None:
        self.tracker = tracker
        self.description = tracker.description if tracker else ""
        self.failed = False

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        if self.tracker and not self.failed:
            with self._catch_errors():
                self.tracker.log(metrics, step)

    def log_clip(self, path: Path, step: int) -> None:
        if self.tracker and not self.failed:
            with self._catch_errors():
                self.tracker.log_clip(path, step)

    def close(self, failed: bool = False) -> None:
        if self.tracker:
            with self._catch_errors():
                self.tracker.close(failed)

    def state_dict(self) -> dict[str, Any]:
        return {type(self.tracker).__name__: self.tracker.state_dict()} if self.tracker else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # A run may be resumed under another tracker.
        if self.tracker and type(self.tracker).__name__ in state:
            self.tracker.load_state_dict(state[type(self.tracker).__name__])

    @contextmanager
    def _catch_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.failed:
                warn(
                    redact_secrets(f"The tracker failed: {error!r}. The run continues without it.")
                )
            self.failed = True
