"""Envs that exercise edge cases of their APIs. Worker processes import this module by name."""

import os
import random
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class StubEnv(ParallelEnv):
    """Each agent observes the step count and its own action. The reward equals that action."""

    def __init__(self, action_space=None, leaving_agent=None, ending="termination", length=3):
        self.possible_agents = ["a", "b", "c"]
        self.actions = action_space or spaces.Discrete(9)
        self.leaving_agent = leaving_agent
        self.ending = ending
        self.length = length

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (2,))

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.agents, self.step_count = self.possible_agents[:], 0
        return self.get_observations(dict.fromkeys(self.agents, 0)), self.get_infos()

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(actions[agent]) for agent in actions)
        self.step_count += 1
        done = self.step_count == self.length
        terminated = {
            agent: agent == self.leaving_agent or (done and self.ending == "termination")
            for agent in actions
        }
        truncated = dict.fromkeys(actions, done and self.ending == "truncation")
        self.agents = [] if done else [agent for agent in self.agents if not terminated[agent]]
        observations, rewards = self.get_observations(actions), self.compute_rewards(actions)
        return observations, rewards, terminated, truncated, self.get_infos()

    def get_observations(self, actions):
        return {
            agent: np.array([self.step_count, self.encode_action(action)])
            for agent, action in actions.items()
        }

    def compute_rewards(self, actions):
        return {agent: self.encode_action(action) for agent, action in actions.items()}

    def get_infos(self):
        return {}

    def encode_action(self, action):
        """Return 12 for the branch choices (1, 2)."""
        if isinstance(action, dict):
            action = list(action.values())
        return np.polyval(np.ravel(action), 10)


class TerminalRewardEnv(StubEnv):
    def compute_rewards(self, actions):
        return dict.fromkeys(actions, float(not self.agents))


class HeterogeneousEnv(StubEnv):
    """Agent a has 3 observation features and 3 actions; agents b and c have 11 and 5."""

    def observation_space(self, agent):
        return spaces.Box(0, np.inf, (3 if agent == "a" else 11,))

    def action_space(self, agent):
        return spaces.Discrete(3 if agent == "a" else 5)

    def get_observations(self, actions):
        return {agent: np.ones(self.observation_space(agent).shape) for agent in actions}


class InfoMaskEnv(StubEnv):
    def __init__(self, mask, **kwargs):
        super().__init__(**kwargs)
        self.mask = mask

    def get_infos(self):
        return {agent: {"action_mask": self.mask} for agent in self.agents}


class ObservationMaskEnv(StubEnv):
    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Discrete(4), action_mask=spaces.MultiBinary(9))

    def get_observations(self, actions):
        mask = np.arange(9) > self.step_count
        return {agent: {"observation": self.step_count, "action_mask": mask} for agent in actions}


class StateMethodEnv(StubEnv):
    def __init__(self, make_state=lambda step_count: np.full((2, 2), 10 + step_count), **kwargs):
        super().__init__(**kwargs)
        self.make_state = make_state

    def state(self):
        return self.make_state(self.step_count)


class StateAttributeEnv(StubEnv):
    def reset(self, seed=None, options=None):
        self.state = {"a": None}
        return super().reset(seed)


class ConstantObservationEnv(StubEnv):
    def __init__(self, space, observation):
        super().__init__()
        self.space, self.observation = space, observation

    def observation_space(self, agent):
        return self.space

    def get_observations(self, actions):
        return dict.fromkeys(actions, self.observation)


class RecordingEnv(StubEnv):
    """Agents a, b and c act in `action_spaces`. Their latest actions go to `on_step`."""

    def __init__(self, action_spaces, on_step, masks=None, **kwargs):
        super().__init__(**kwargs)
        self.action_spaces = dict(zip(self.possible_agents, action_spaces, strict=True))
        self.on_step, self.masks = on_step, masks or {}

    def action_space(self, agent):
        return self.action_spaces[agent]

    def step(self, actions):
        self.on_step(actions)
        return super().step(actions)

    def encode_action(self, action):
        return 0

    def get_infos(self):
        return {agent: {"action_mask": mask} for agent, mask in self.masks.items()}


class MixedSpacesEnv(StubEnv):
    """Random image, entity and vector observations. The reward is the sum of a hybrid action."""

    def __init__(self):
        super().__init__(
            spaces.Dict(tool=spaces.MultiDiscrete([2, 3]), force=spaces.Box(2, 5, (2,)))
        )
        self.observations = spaces.Dict(
            camera=spaces.Box(0, 255, (6, 8, 3), np.uint8),
            entities=spaces.Sequence(spaces.Box(-1, 1, (2,))),
            speed=spaces.Box(0, 1, (1,)),
        )

    def observation_space(self, agent):
        return self.observations

    def get_observations(self, actions):
        options = {"camera": None, "entities": (self.step_count, None), "speed": None}
        return {agent: self.observations.sample(options) for agent in actions}

    def encode_action(self, action):
        return sum(map(np.sum, action.values()))


class ImageEnv(ConstantObservationEnv):
    """Has 4,160 joint actions, and observes a fixed image."""

    def __init__(self):
        space = spaces.Box(0, 255, (4, 5, 3), np.uint8, seed=0)
        super().__init__(space, space.sample())
        self.actions = spaces.MultiDiscrete([64, 65])


class ReplacedOutputsEnv(StubEnv):
    """`step` applies `replacements` to its outputs and returns the first `output_count`."""

    def __init__(self, output_count=5, **replacements):
        super().__init__()
        self.output_count, self.replacements = output_count, replacements

    def step(self, actions):
        output_names = ("observations", "rewards", "terminations", "truncations", "infos")
        outputs = dict(zip(output_names, super().step(actions), strict=True)) | self.replacements
        return tuple(outputs.values())[: self.output_count]


class DuckTypedEnv:
    """No base class, `agents`, `close` or seed, spaces as attributes, and no infos from `reset`."""

    possible_agents = (0, 1)
    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(2)

    def reset(self):
        return {0: 0, 1: 1}

    def step(self, actions):
        return {0: 1, 1: 0}, {0: 1, 1: 3}, {"__all__": True}, {"__all__": False}, {}


class GlobalRngEnv(StubEnv):
    """Samples from the global random generators in `__init__`, `reset` and `step`."""

    def __init__(self):
        super().__init__()
        self.offset = self.draw_sample()

    def draw_sample(self):
        return random.random() + np.random.normal()

    def get_observations(self, actions):
        return {agent: np.array([self.offset, self.draw_sample()]) for agent in actions}


class ReseedingEnv(GlobalRngEnv):
    rng = np.random.default_rng(0)

    def __init__(self):
        StubEnv.__init__(self)
        self.offset = 0

    def reset(self, seed=None, options=None):
        random.seed(seed)
        self.rng = np.random.default_rng(seed)
        return super().reset(seed)

    def draw_sample(self):
        return random.random() + self.rng.random()


class ZeroSumEnv(StubEnv):
    """Agent a plays against b and c. Rewards are zero for the first `delay` steps in each env."""

    def __init__(self, delay=0):
        super().__init__(spaces.Discrete(2))
        self.delay = delay

    def compute_rewards(self, actions):
        self.delay -= 1
        reward = (self.delay < 0) * (1 if actions["a"] == actions["b"] else -1)
        return {"a": 2 * reward, "b": -reward, "c": -reward}


class SharedTaskEnv(StubEnv):
    """On each step, one random agent gets reward 1 for action 0. The step cost is 0.01."""

    def __init__(self):
        super().__init__(spaces.Discrete(4))

    def compute_rewards(self, actions):
        recipient = random.choice(self.possible_agents)
        return {agent: (agent == recipient and actions[agent] == 0) - 0.01 for agent in actions}


class SurvivalEnv(StubEnv):
    """The step reward is -0.1 for a and 1 for b and c, until a and b take the same action."""

    def __init__(self):
        super().__init__(spaces.Discrete(2))

    def step(self, actions):
        self.length = self.step_count + 1 if actions["a"] == actions["b"] else None
        return super().step(actions)

    def compute_rewards(self, actions):
        return {"a": -0.1, "b": 1, "c": 1}


class SpaceSamplingEnv(StubEnv):
    def compute_rewards(self, actions):
        return {agent: self.action_space(agent).sample() for agent in actions}


class AgentListStateEnv(StubEnv):
    def state(self):
        return np.concatenate([[self.step_count] for _ in self.agents])


class FaultyEnv(StubEnv):
    """`step` raises, exits, or creates the file named by `fault` and blocks."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        print("Envs may print")

    def step(self, actions):
        if self.fault == "exit":
            os._exit(3)
        if self.fault == "raise":
            raise ZeroDivisionError("the env's own bug") from KeyError("its cause")
        Path(self.fault).touch()
        time.sleep(120)


class StaggeredEndingsEnv(gymnasium.Env):
    """The first agent terminates on step 1, and the second is truncated on step 3."""

    observation_space = spaces.Tuple([spaces.Discrete(4)] * 2)
    action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, seed=None, options=None):
        self.step_count = 0
        return (0, 0), {"action_mask": [[1, 1], [0, 1]]}

    def step(self, actions):
        assert self.action_space.contains(actions)
        self.step_count += 1
        terminations, truncations = [self.step_count == 1, False], [False, self.step_count == 3]
        return (self.step_count,) * 2, list(actions), terminations, truncations, {}


class ContinuousStaggeredEndingsEnv(StaggeredEndingsEnv):
    action_space = spaces.Tuple([spaces.Box(2, 6, ())] * 2)


class MatchingPennies(gymnasium.Env):
    """A one-step game whose spaces are keyed by agent name."""

    observation_space = spaces.Dict(even=spaces.Discrete(1), odd=spaces.Discrete(1))
    action_space = spaces.Dict(even=spaces.Discrete(2), odd=spaces.Discrete(2))

    def reset(self, seed=None, options=None):
        return {"even": 0, "odd": 0}, {}

    def step(self, actions):
        reward = 1 if actions["even"] == actions["odd"] else -1
        return {"even": 0, "odd": 0}, {"even": reward, "odd": -reward}, True, False, {}
