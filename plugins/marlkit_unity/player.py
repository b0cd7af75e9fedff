"""One Unity player, stepped from one decision request to the next."""

import marlkit_unity.schemas  # noqa: F401

# isort: split

import random
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import mlagents_envs
import numpy as np
from mlagents_envs.communicator_objects.command_pb2 import RESET, STEP
from mlagents_envs.communicator_objects.unity_message_pb2 import UnityMessageProto
from mlagents_envs.rpc_utils import behavior_spec_from_proto
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager
from mlagents_envs.side_channel.stats_side_channel import EnvironmentStats, StatsSideChannel
from numpy.typing import NDArray

from marlkit import MarlkitError, require
from marlkit_unity.behavior import (
    ActionBatch,
    AgentBatch,
    Behavior,
    encode_actions,
    split_behavior_name,
)
from marlkit_unity.connection import Connection
from marlkit_unity.parameters import Constant, Value
from marlkit_unity.sensors import parse_package_version

PROTOCOL_VERSION = "1.5.0"
CAPABILITIES = (
    "baseRLCapabilities",
    "concatenatedPngObservations",
    "compressedChannelMapping",
    "hybridActions",
    "variableLengthObservation",
    "multiAgentGroups",
)


class PlayerOutput(NamedTuple):
    """The agent reports received up to and including the player's next decision request."""

    terminal: list[tuple[AgentBatch, NDArray[np.bool]]]  # oldest first, with `truncated` [n]
    deciding: list[tuple[AgentBatch, NDArray[np.bool]]]  # with `forbidden` [n, sum(branches)]


@dataclass(frozen=True)
class SceneSettings:
    """The arguments of `UnityEnv` that apply to every player."""

    num_areas: int
    max_sensors: int | None
    ignored_behaviors: Collection[str]


class Player:
    """Completes the handshake on `connection`. The caller owns and closes the connection.

    A scene's parameter callback fires only for a constant that arrives after registration, and
    scripts register callbacks whenever a scene loads. Constants are therefore sent during the
    handshake, and again in reply to every message that contains a new agent id. Samplers are not
    repeated: they fire no callback, and each message restarts their random sequence.
    """

    def __init__(
        self,
        connection: Connection,
        seed: int,
        settings: SceneSettings,
        engine_settings: Mapping[str, float],
        parameters: Mapping[str, Value],
    ) -> None:
        self._connection, self._settings = connection, settings
        self._role_names: set[str] = set()  # including ignored ones
        self._behaviors: dict[str, Behavior] = {}  # excluding ignored ones
        self._agent_ids: set[int] = set()  # of the latest decision request
        self._parameter_channel = EnvironmentParametersChannel()
        self._statistics_channel = StatsSideChannel()
        engine_channel = EngineConfigurationChannel()
        engine_channel.set_configuration_parameters(**engine_settings)
        self._channels = SideChannelManager(
            [engine_channel, self._parameter_channel, self._statistics_channel]
        )
        self.restart_parameters(parameters, seed)
        initialisation = {
            "seed": seed,
            "communication_version": PROTOCOL_VERSION,
            "package_version": mlagents_envs.__version__,
            "capabilities": dict.fromkeys(CAPABILITIES, True),
            "num_areas": settings.num_areas,
        }
        handshake = connection.exchange_handshake(
            UnityMessageProto(unity_input={"rl_initialization_input": initialisation})
        )
        self._package_version = parse_package_version(handshake.package_version)
        # The first reset only completes the handshake: Unity handles it before the scene's scripts
        # run. The next one starts episodes to which the parameter callbacks apply.
        self.reset_scene()

    @property
    def needs_graphics(self) -> bool:
        """Whether a behavior that is not ignored may have a camera."""
        return any(behavior.needs_graphics for behavior in self._behaviors.values())

    def require_ignored_behaviors(self) -> None:
        """Raise if an ignored name has not appeared, which indicates a misspelling."""
        missing_names = sorted(set(self._settings.ignored_behaviors) - self._role_names)
        require(
            not missing_names,
            f"ignored_behaviors has {', '.join(missing_names)}, but the survey observed only "
            f"{', '.join(sorted(self._role_names))}. Correct the name, or increase `survey_steps`",
        )

    def reset_scene(self) -> PlayerOutput:
        """Request a reset, and return the first decision request without earlier terminal rows."""
        return self.send_actions({}, RESET)._replace(terminal=[])

    def send_actions(self, actions: Mapping[str, ActionBatch], command: int = STEP) -> PlayerOutput:
        """Send each behavior's actions. Unity gives zeros to the agents of any other behavior."""
        output, deadline = PlayerOutput([], []), time.monotonic() + self._connection.timeout
        self._exchange_message(actions, command, output)
        while not output.deciding:
            if time.monotonic() > deadline:
                raise MarlkitError(
                    f"No agent in Unity requested a decision for {self._connection.timeout:g} s "
                    "(the `timeout` setting), other than those of `ignored_behaviors`"
                )
            self._exchange_message({}, STEP, output)
        agent_ids = {agent_id for batch, _ in output.deciding for agent_id in batch.ids}
        if not agent_ids <= self._agent_ids:
            for name, value in self._parameters.items():
                if isinstance(value, Constant):
                    self._parameter_channel.set_float_parameter(name, value.value)
        self._agent_ids = agent_ids
        return output

    def restart_parameters(self, parameters: Mapping[str, Value], seed: int) -> None:
        """Queue all `parameters`. `seed` determines the seeds of these and of later samplers."""
        self._sampler_rng = random.Random(seed)
        self._parameters: Mapping[str, Value] = {}
        self.update_parameters(parameters)

    def update_parameters(self, parameters: Mapping[str, Value]) -> None:
        """Queue the `parameters` that have changed, to be sent with the next message."""
        for name, value in parameters.items():
            if value is not self._parameters.get(name):
                seed = self._sampler_rng.getrandbits(30) if value.seed < 0 else value.seed
                value.queue_message(self._parameter_channel, name, seed)
        self._parameters = parameters

    def pop_statistics(self) -> EnvironmentStats:
        return self._statistics_channel.get_and_reset_stats()

    def _exchange_message(
        self, actions: Mapping[str, ActionBatch], command: int, output: PlayerOutput
    ) -> None:
        """Send one message, and append the agents in the player's next message to `output`."""
        message = UnityMessageProto()
        rl_input = message.unity_input.rl_input
        rl_input.command = command
        rl_input.side_channel = bytes(self._channels.generate_side_channel_messages())
        for behavior_name, behavior_actions in actions.items():
            rl_input.agent_actions[behavior_name].value.extend(encode_actions(behavior_actions))
        unity_output = self._connection.exchange_message(message)
        rl_output = unity_output.rl_output
        for brain_parameters in unity_output.rl_initialization_output.brain_parameters:
            if infos := rl_output.agentInfos[brain_parameters.brain_name].value:
                self._add_behavior(brain_parameters, infos[0])
        for behavior_name, behavior in sorted(self._behaviors.items()):
            infos = rl_output.agentInfos[behavior_name].value[:]
            if terminal_infos := [info for info in infos if info.done]:
                truncated = np.array([info.max_step_reached for info in terminal_infos])
                output.terminal.append((behavior.decode_agents(terminal_infos), truncated))
                infos = [info for info in infos if not info.done]
            if infos:
                forbidden = behavior.decode_masks(infos)
                output.deciding.append((behavior.decode_agents(infos), forbidden))
        self._channels.process_side_channel_message(rl_output.side_channel)

    def _add_behavior(self, brain_parameters: Any, info: Any) -> None:
        name = brain_parameters.brain_name
        role_name, _ = split_behavior_name(name)
        self._role_names.add(role_name)
        if role_name not in self._settings.ignored_behaviors and name not in self._behaviors:
            spec = behavior_spec_from_proto(brain_parameters, info)
            self._behaviors[name] = Behavior(
                name, spec, self._settings.max_sensors, self._package_version
            )
