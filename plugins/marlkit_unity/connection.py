"""The gRPC connection to one Unity player. Python is the server, and the player is the client.

This replaces the communicator of `mlagents_envs`, which listens on every interface, allows two
runs to bind the same port, and blocks indefinitely if the player exits during the handshake.
"""

import marlkit_unity.schemas  # noqa: F401

# isort: split

import queue
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import grpc
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from marlkit import MarlkitError, require
from marlkit_unity.process import PlayerProcess

STATUS_OK, STATUS_QUIT = 200, 400
# Builds from 2019 call the second service. Serving it lets marlkit report the version mismatch.
SERVICE_NAMES = (
    "communicator_objects.UnityToExternalProto",
    "communicator_objects.UnityToExternal",
)
SERVER_OPTIONS = (("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", -1))
POLL_SECONDS, QUIT_TIMEOUT_SECONDS = 0.1, 5.0


class PlayerExitError(MarlkitError):
    """A build's process exited after it had connected."""


class Connection:
    """Listens from construction; port=0 binds a free port. Without `launch`, awaits the Editor."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self.timeout = timeout
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._process: PlayerProcess | None = None
        self._peer_name = "The Unity Editor"
        self._connected = self._has_sent_agents = self._reply_pending = self._closed = False
        exchange_handler = grpc.unary_unary_rpc_method_handler(
            self._handle_request, UnityMessageProto.FromString, UnityMessageProto.SerializeToString
        )
        handlers = [
            grpc.method_handlers_generic_handler(service_name, {"Exchange": exchange_handler})
            for service_name in SERVICE_NAMES
        ]
        self._server = grpc.server(ThreadPoolExecutor(1), handlers, options=SERVER_OPTIONS)
        try:
            self.port: int = self._server.add_insecure_port(f"{host}:{port}")
        except RuntimeError as error:
            raise MarlkitError(
                f"Cannot listen for Unity on {host}:{port}. Is another run using that port?"
            ) from error
        self._server.start()

    def launch(self, executable: Path, arguments: Sequence[str]) -> None:
        self._peer_name = f"The Unity build {executable}"
        self._process = PlayerProcess(executable, ["--mlagents-port", str(self.port), *arguments])

    def exchange_handshake(self, reply: Any) -> Any:
        """Wait for the player, send `reply`, and return its `UnityRLInitializationOutputProto`."""
        handshake = self._receive_output().rl_initialization_output
        self._connected = True
        require(
            handshake.communication_version.startswith("1."),
            f"{self._peer_name} uses ML-Agents protocol {handshake.communication_version}, but "
            "marlkit requires 1.x. Rebuild it with the ML-Agents package 1.0 or later.",
        )
        self.exchange_message(reply)  # the player's next message is empty
        return handshake

    def exchange_message(self, reply: Any) -> Any:
        """Send the `UnityMessageProto` `reply`, and return the player's next `UnityOutputProto`."""
        self._reply_pending = False
        reply.header.status = STATUS_OK
        self._replies.put(reply)
        return self._receive_output()

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._replies.put(None)
        self._requests.put(None)
        # Only a player with a pending request receives the quit status.
        grace_seconds = QUIT_TIMEOUT_SECONDS if self._reply_pending else 0
        if self._process:
            self._process.stop(grace_seconds)
        self._server.stop(POLL_SECONDS if self._process else grace_seconds).wait()

    def _handle_request(self, request: Any, context: grpc.ServicerContext) -> Any:
        if request.header.status != STATUS_OK:
            self._requests.put(None)
        elif not self._closed:
            self._requests.put(request.unity_output)
            reply = self._replies.get()
            if reply is not None and context.is_active():
                return reply
            self._requests.put(None)
        return UnityMessageProto(header={"status": STATUS_QUIT})

    def _receive_output(self) -> Any:
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            with suppress(queue.Empty):
                output = self._requests.get(timeout=POLL_SECONDS)
                if output is None:
                    raise self._make_error("quit" if self._process else "left Play mode")
                self._reply_pending = True
                self._has_sent_agents |= output.HasField("rl_output")
                return output
            if self._process and (exit_code := self._process.get_exit_code()) is not None:
                exit_text = f"with exit code {exit_code}"
                if self._connected:
                    raise self._make_error(f"exited while connected, {exit_text}", PlayerExitError)
                raise self._make_error(f"exited before it connected, {exit_text}")
        raise self._make_error(self._describe_timeout())

    def _describe_timeout(self) -> str:
        timeout_text = f"{self.timeout:g} s (the `timeout` setting)"
        if self._has_sent_agents:
            return f"sent nothing for {timeout_text}"
        if self._connected:  # Unity connects regardless of its agents' Behavior Type
            return (
                f"connected, but no agent requested a decision within {timeout_text}. Set the "
                "agents' Behavior Type to Default, and check that they have a Decision Requester"
            )
        hint = "Check that its first scene contains an ML-Agents Agent"
        if not self._process:
            hint = (
                "Press Play, and check in Project Settings > ML-Agents that Connect to Trainer is "
                f"on and that Editor Training Port is {self.port}"
            )
        return f"did not connect within {timeout_text}. {hint}"

    def _make_error(
        self, reason: str, error_type: type[MarlkitError] = MarlkitError
    ) -> MarlkitError:
        log_tail = self._process.read_log_tail() if self._process and not self._closed else ""
        return error_type(f"{self._peer_name} {reason}.{log_tail}")
