"""Deferral of termination signals until the run has saved its state."""

import signal
import threading
import time
from collections.abc import Iterable
from typing import Any, Self

_TERMINATION_SIGNALS = [
    getattr(signal, f"SIG{name}")
    for name in ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "XCPU", "BREAK")
    if hasattr(signal, f"SIG{name}")  # each platform defines a subset
]
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Launchers forward a signal that the whole process group has already received.
_DUPLICATE_WINDOW_SECONDS = 1.0


class Interrupted(KeyboardInterrupt):
    """A run was stopped by the signal `signal_number`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


class DeferredSignals:
    """A context in which termination signals are queued in `pending` until `dispatch_pending`.

    A repeated SIGINT or SIGTERM raises `Interrupted` immediately. Other signals stay ignored if
    they were, as SIGHUP is under `nohup`. Outside the main thread, no handler is installed.
    """

    def __init__(self) -> None:
        self.pending: dict[int, float] = {}  # the time of arrival, by signal number
        self.has_interrupted = False  # whether `dispatch_pending` has raised
        self._previous_handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for signal_number in _TERMINATION_SIGNALS:
                handler = signal.getsignal(signal_number)  # None if it was installed from C
                is_ignored = handler is signal.SIG_IGN and signal_number not in _STOP_SIGNALS
                if handler is not None and not is_ignored:
                    self._previous_handlers[signal_number] = signal.signal(
                        signal_number, self._handle_signal
                    )
        return self

    def __exit__(self, *exception_info: object) -> None:
        for signal_number, handler in self._previous_handlers.items():
            signal.signal(signal_number, handler)

    def add_pending(self, numbers: Iterable[int]) -> None:
        for signal_number in numbers:
            self.pending.setdefault(signal_number, time.monotonic())

    def dispatch_pending(self) -> None:
        """Call each signal's previous handler, or raise `Interrupted` if it had none.

        A launcher's handler may requeue the job and raise, or return so that the run continues.
        """
        for signal_number in list(self.pending):
            self.has_interrupted = True
            if not self._has_custom_handler(signal_number):
                raise Interrupted(signal_number)
            del self.pending[signal_number]
            self._previous_handlers[signal_number](signal_number, None)
            self.has_interrupted = False

    def _has_custom_handler(self, signal_number: int) -> bool:
        handler = self._previous_handlers.get(signal_number)
        return callable(handler) and handler is not signal.default_int_handler

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        self.add_pending([signal_number])
        is_repeated = time.monotonic() - self.pending[signal_number] > _DUPLICATE_WINDOW_SECONDS
        if (
            is_repeated
            and signal_number in _STOP_SIGNALS
            and not self._has_custom_handler(signal_number)
        ):
            raise Interrupted(signal_number)
