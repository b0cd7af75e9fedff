"""A mock Unity player: serves a scene over ML-Agents' gRPC protocol.

A scene is a generator, created from the seed and, if it has that parameter, the `academy`. It
yields each message's agent infos, and is sent the reply: RESET, or the actions by agent id. An
action is a tuple of the continuous values and then the branch choices, or empty if none was sent.
"""

import marlkit_unity.schemas  # noqa: F401

# isort: split

import argparse
import inspect
import json
import os
import random
import subprocess
import sys
import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import grpc
from mlagents_envs.communicator_objects import command_pb2
from mlagents_envs.communicator_objects.agent_info_pb2 import AgentInfoProto
from mlagents_envs.communicator_objects.brain_parameters_pb2 import BrainParametersProto
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto

from unity.academy import Academy
from unity.observations import serialise_sensor

RESET = "reset"


class AgentInfo(NamedTuple):
    """One agent's `AgentInfoProto`, with its behavior's parameters."""

    brain_parameters: BrainParametersProto
    proto: AgentInfoProto


def make_brain(name, branches, continuous=0):
    action_spec = {
        "num_continuous_actions": continuous,
        "num_discrete_actions": len(branches),
        "discrete_branch_sizes": branches,
    }
    return BrainParametersProto(brain_name=name, action_spec=action_spec)


def make_info(brain_parameters, agent_id, sensors, **fields):
    """`sensors` maps names to vectors or ObservationProtos. `fields` are an AgentInfoProto's."""
    proto = AgentInfoProto(id=agent_id, **fields)
    proto.MergeFromString(b"".join(starmap(serialise_sensor, sensors.items())))
    return AgentInfo(brain_parameters, proto)


@dataclass
class MockPlayer:
    """The client side of the protocol."""

    scene: object  # seed -> generator
    shuffle: bool = True  # Unity guarantees no order of rows or behaviors
    version: str = "1.5.0"
    quit_after: int = -1  # messages, as when Play is stopped
    crash_after: int = -1
    hang_after: int = -1
    academy: Academy = field(default_factory=Academy)
    uses_proxy: bool = False  # Unity's client follows the proxy environment variables
    received_actions: list = field(default_factory=list)  # since the last reset
    record_actions: bool = False
    on_start: object = None  # called before the scene starts

    def run(self, port):
        service_name = (
            "UnityToExternal" if self.version.startswith("API") else "UnityToExternalProto"
        )
        channel_options = [
            ("grpc.initial_reconnect_backoff_ms", 20),
            ("grpc.max_reconnect_backoff_ms", 200),
            ("grpc.enable_http_proxy", int(self.uses_proxy)),
        ]
        with grpc.insecure_channel(f"127.0.0.1:{port}", channel_options) as channel:
            self._call = channel.unary_unary(
                f"/communicator_objects.{service_name}/Exchange",
                UnityMessageProto.SerializeToString,
                UnityMessageProto.FromString,
            )
            grpc.channel_ready_future(channel).result(timeout=60)
            try:
                self._serve_scene()
            except grpc.RpcError, ConnectionError:
                return  # status 400 and a dropped connection both mean quit

    def _serve_scene(self):
        handshake = {
            "name": "MockPlayer",
            "communication_version": self.version,
            "package_version": self.academy.package_version,
            "capabilities": {"baseRLCapabilities": True, "multiAgentGroups": True},
        }
        request = UnityMessageProto(unity_output={"rl_initialization_output": handshake})
        initialisation = self._exchange(request).rl_initialization_input
        seed = self.academy.settings["seed"] = initialisation.seed
        self.academy.num_areas = initialisation.num_areas
        # Unity handles the first reset inside the Academy's constructor, before any script runs.
        first_reset = self._exchange(UnityMessageProto()).rl_input
        self.academy.process_side_channels(first_reset.side_channel)
        if self.on_start:
            self.on_start()
        takes_academy = "academy" in inspect.signature(self.scene).parameters
        scene = self.scene(seed, self.academy) if takes_academy else self.scene(seed)
        rng, sent_behaviors = random.Random(seed), set()
        infos, message_count = next(scene), 0
        while message_count != self.quit_after:
            if message_count == self.crash_after:
                print("NullReferenceException: simulated crash", flush=True)
                os._exit(3)
            if message_count == self.hang_after:
                time.sleep(600)
            if self.shuffle:
                rng.shuffle(infos)
            message, agent_ids = _build_message(infos, sent_behaviors)
            message.unity_output.rl_output.side_channel = self.academy.outgoing
            self.academy.outgoing = b""
            reply = self._exchange(message).rl_input
            self.academy.process_side_channels(reply.side_channel)
            infos = scene.send(self._decode_actions(reply, agent_ids))
            message_count += 1
        self._call(UnityMessageProto(header={"status": 400}))

    def _exchange(self, message):
        message.header.status = 200
        reply = self._call(message)
        if reply.header.status != 200:
            raise ConnectionError
        return reply.unity_input

    def _decode_actions(self, reply, agent_ids_by_behavior):
        """Actions have no ids: they are in the order of each behavior's decision requests."""
        if reply.command == command_pb2.RESET:
            self.received_actions.clear()
            return RESET
        actions = {}
        for behavior_name, agent_ids in agent_ids_by_behavior.items():
            behavior_actions = [
                tuple(action.continuous_actions[:] + action.discrete_actions[:])
                for action in reply.agent_actions[behavior_name].value[:]
            ]
            actions.update(zip(agent_ids, behavior_actions or [()] * len(agent_ids), strict=True))
        if self.record_actions:
            self.received_actions.append(actions)
        return actions


def _build_message(infos, sent_behaviors):
    """Return the message, and the ids that request a decision, by behavior name."""
    message, infos_by_behavior, agent_ids = UnityMessageProto(), defaultdict(list), {}
    for info in infos:
        infos_by_behavior[info.brain_parameters.brain_name].append(info)
    for behavior_name, behavior_infos in infos_by_behavior.items():
        protos = [info.proto for info in behavior_infos]
        message.unity_output.rl_output.agentInfos[behavior_name].value.extend(protos)
        agent_ids[behavior_name] = [proto.id for proto in protos if not proto.done]
        if behavior_name not in sent_behaviors:  # its parameters accompany its first agent infos
            sent_behaviors.add(behavior_name)
            initialisation = message.unity_output.rl_initialization_output
            initialisation.brain_parameters.append(behavior_infos[0].brain_parameters)
    return message, agent_ids


def make_build(path, scene="scenes.simulate_guessing", settings=None, **player_options):
    """Write an executable that serves a scene of this package, and logs each launch as JSON."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"#!{sys.executable}\n"
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[1])!r})\n"
        "from unity.mock_player import main\n"
        f"main({scene!r}, {settings or {}!r}, **{player_options!r})\n"
    )
    path.chmod(0o755)
    return path


def read_launch_records(build):
    """Return the records of a build's launches, oldest first."""
    return list(map(json.loads, Path(f"{build}.jsonl").read_text().splitlines()))


def main(scene, settings, connects=True, has_child=False, **player_options):
    parser = argparse.ArgumentParser()
    parser.add_argument("--mlagents-port", type=int, required=True)
    port = parser.parse_known_args()[0].mlagents_port
    if has_child:  # as Unity starts its crash handler
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)", sys.argv[0]])
    if not connects:
        time.sleep(600)
    module_name, function_name = scene.split(".")
    make_scene = getattr(import_module(f"unity.{module_name}"), function_name)
    academy = Academy(has_graphics="-nographics" not in sys.argv)

    def record_launch():
        with Path(f"{sys.argv[0]}.jsonl").open("a") as records_file:
            print(json.dumps({"arguments": sys.argv[1:], **academy.settings}), file=records_file)

    bound_scene = partial(make_scene, **settings)
    MockPlayer(bound_scene, academy=academy, on_start=record_launch, **player_options).run(port)
