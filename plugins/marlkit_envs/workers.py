"""Running a `Shard` in this process or in a subprocess, with a common interface.

A subprocess worker is a new interpreter that exchanges pickles over its standard streams. Unlike
one from `multiprocessing`, it needs no `__main__` guard and can start inside a launcher's workers.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import IO, Any

import cloudpickle

from marlkit import MarlkitError
from marlkit_envs.global_rng import GlobalRngState
from marlkit_envs.shard import Shard

CLOSE_TIMEOUT_SECONDS = 5
PARENT_POLL_SECONDS = 0.5
# Sent by terminals and cluster schedulers. The parent saves the run, then closes its workers.
STOP_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


class LocalWorker:
    """`send("build", ...)` constructs the shard, and any other name calls that method of it."""

    shard: Shard | None = None

    def send(self, method_name: str, *arguments: Any) -> None:
        self.response = None
        if method_name == "build":
            self.shard = Shard(*arguments)
        else:
            self.response = getattr(self.shard, method_name)(*arguments)

    def receive(self) -> Any:
        return self.response

    def close(self) -> None:
        if self.shard:
            self.shard.close()


class SubprocessWorker:
    """As `LocalWorker`, but `send` does not block, and `receive` returns a call's exception."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            start_new_session=True,  # signals to the parent's process group do not reach the env
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.responses = self.process.stdin, self.process.stdout

    def send(self, method_name: str, *arguments: Any) -> None:
        try:
            # cloudpickle serialises an env that is defined in `__main__` by value.
            request = cloudpickle.dumps((method_name, *arguments))
        except (pickle.PicklingError, TypeError) as error:
            raise MarlkitError(
                f"The env cannot be sent to a worker process: {error}. Define it in an importable "
                "module and pass plain env.kwargs, or set env.workers=0."
            ) from error
        with suppress(OSError):  # `receive` reports a worker that has exited
            _write_message(self.requests, request)

    def receive(self) -> Any:
        try:
            return pickle.load(self.responses)
        except EOFError, pickle.UnpicklingError:
            return MarlkitError(f"An env worker died, with exit code {self.process.wait()}")

    def close(self) -> None:
        for stream in (self.requests, self.responses):
            with suppress(OSError):
                stream.close()
        try:
            self.process.wait(CLOSE_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


def _write_message(stream: IO[bytes], message: Any) -> None:
    stream.write(pickle.dumps(message))
    stream.flush()


def _handle_request(worker: LocalWorker, request: bytes) -> Any:
    try:
        worker.send(*pickle.loads(request))
    except MarlkitError as error:
        return error
    except Exception:  # as text with its causes, since not every exception can be pickled
        return RuntimeError(f"An env failed in its worker:\n{traceback.format_exc()}")
    return worker.receive()


def _exit_with_parent(parent_pid: int) -> None:
    """Exit after the parent process exits, even if the env never returns from a call."""
    while os.getppid() == parent_pid:
        time.sleep(PARENT_POLL_SECONDS)
    time.sleep(PARENT_POLL_SECONDS)  # for an idle worker to close its envs
    os._exit(1)


def _serve_requests() -> None:
    for signal_number in signal.Signals:
        if signal_number.name in STOP_SIGNALS:
            signal.signal(
                signal_number, lambda *_: None
            )  # an env's subprocesses would inherit SIG_IGN
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    # Redirect standard output, so that an env may print.
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    worker = LocalWorker()
    # The seed is the one with which the parent imported the env's module.
    with suppress(EOFError, BrokenPipeError), responses, GlobalRngState(seed=0):
        while True:
            _write_message(responses, _handle_request(worker, pickle.load(sys.stdin.buffer)))
    worker.close()


if __name__ == "__main__":
    _serve_requests()
