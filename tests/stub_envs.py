"""Stub envs and synthetic rollouts, with known expected values."""

import torch

from marlkit import NO_ACTION, Env, Role, Rollout, TeamSpec, TimeStep, uniform
from marlkit.testing import CueGame


def make_team(agents=2, obs=3, actions=3):
    roles = (Role("player", (obs,), (actions,)),) * agents
    return TeamSpec(roles, shared_state_size=obs)


def make_rollout(team, length=4, envs=2, memory_size=0, seed=0):
    """Return a rollout of random actions in which no episode ends, for tests to modify in place."""
    generator = torch.Generator().manual_seed(seed)
    steps = TimeStep.allocate(team, envs).map(lambda field: torch.stack([field] * (length + 1)))
    for field in (steps.obs, steps.state, steps.reward):
        field.normal_(generator=generator)
    steps.first[0] = True
    steps.reward[0] = 0
    action = torch.randint(team.num_actions, steps.active.shape, generator=generator)
    previous_action = action.roll(1, 0)
    previous_action[0] = NO_ACTION
    memory = torch.zeros(*action.shape, memory_size)
    return Rollout(steps, previous_action, action, uniform(steps.legal).contiguous(), memory)


def end_episode(rollout, row, env, terminated):
    steps = rollout.steps
    steps.last[row, env] = True
    steps.terminated[row, env] = terminated
    if row + 1 < len(steps.first):
        steps.first[row + 1, env] = True
        steps.reward[row + 1, env] = 0
        rollout.previous_action[row + 1, env] = NO_ACTION


class FixedHorizonEnv(Env):
    """Episodes of `horizon` steps with reward 1 per step. Subclasses override `write_view`."""

    saved = ("episode_step", "step_count", "generator", "fields")

    def __init__(self, num_envs=2, horizon=1, agents=2, teams=1, actions=3, terminates=True):
        self.num_envs = num_envs
        self.horizon = horizon
        self.terminates = terminates
        self.teams = (make_team(agents, actions=actions),) * teams
        self.fields = [field for team in self.teams for field in TimeStep.allocate(team, num_envs)]

    def reset(self, seed):
        self.generator = torch.Generator().manual_seed(seed)
        self.episode_step = torch.zeros(self.num_envs, dtype=torch.int64)
        self.step_count = 0
        self._write_views([torch.zeros_like(view.active).long() for view in self.observe()])

    def observe(self):
        field_count = len(TimeStep._fields)
        return [
            TimeStep(*self.fields[offset : offset + field_count])
            for offset in range(0, len(self.fields), field_count)
        ]

    def step(self, actions):
        self.episode_step = torch.where(self.observe()[0].last, 0, self.episode_step + 1)
        self.step_count += int(self.episode_step.count_nonzero())
        self._write_views(actions)

    def _write_views(self, actions):
        last = self.is_last()
        for team, (view, action) in enumerate(zip(self.observe(), actions, strict=True)):
            view.first.copy_(self.episode_step == 0)
            view.last.copy_(last)
            view.terminated.copy_(last & self.terminates)
            view.reward.fill_(1.0)
            self.write_view(view, action, team)
            view.reward[view.first] = 0

    def is_last(self):
        return self.episode_step >= self.horizon

    def write_view(self, view, action, team):
        pass


class AgentIdEnv(FixedHorizonEnv):
    """Each agent observes its id, 1000 * team + 100 * env + slot.

    Its only legal action is id % 7, and its reward is id + action / 8.
    """

    def write_view(self, view, action, team):
        env_count, agent_count = view.reward.shape
        agent_id = 1000 * team + 100 * torch.arange(env_count)[:, None] + torch.arange(agent_count)
        view.obs.copy_(agent_id[..., None])
        view.legal.copy_(torch.arange(view.legal.shape[-1]) == (agent_id % 7)[..., None])
        view.reward.copy_(agent_id + action / 8)


class RandomLengthEnv(FixedHorizonEnv):
    """Each step ends the episode with probability 0.3, as a truncation if not `terminates`."""

    def is_last(self):
        return (torch.rand(self.num_envs, generator=self.generator) < 0.3) & (self.episode_step > 0)


class NanEnv(FixedHorizonEnv):
    def __init__(self, field="reward", nan_step=50, **settings):
        super().__init__(**settings)
        self.field, self.nan_step = field, nan_step

    def write_view(self, view, action, team):
        if self.step_count == self.nan_step:
            getattr(view, self.field).fill_(float("nan"))


class ActionCountEnv(FixedHorizonEnv):
    """The team reward is the number of agents that select `rewarded_action`."""

    def __init__(self, rewarded_action=0, **settings):
        super().__init__(**settings)
        self.rewarded_action = rewarded_action

    def write_view(self, view, action, team):
        view.reward.copy_((action == self.rewarded_action).sum(-1, keepdim=True))


class TwoTeamCueGame(Env):
    """Two symmetric teams, each in its own `CueGame`. Equal seeds keep their episodes aligned."""

    saved = ("first_game", "second_game")

    def __init__(self, num_envs, actions):
        self.num_envs = num_envs
        self.first_game = CueGame(num_envs, actions=actions)
        self.second_game = CueGame(num_envs, actions=actions)
        self.teams = self.first_game.teams * 2

    def reset(self, seed):
        self.first_game.reset(seed)
        self.second_game.reset(seed)

    def observe(self):
        return [*self.first_game.observe(), *self.second_game.observe()]

    def step(self, actions):
        self.first_game.step(actions[:1])
        self.second_game.step(actions[1:])

    def render(self, index=0, **options):
        return torch.zeros(8, 8, 3, dtype=torch.uint8).numpy()
