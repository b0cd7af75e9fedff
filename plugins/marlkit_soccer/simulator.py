"""The buffers of a batch of games, and the sequence of kernels that advances them by one step."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from marlkit import MarlkitError, TeamSpec, TimeStep
from marlkit_kernels.jit import bind_loop
from marlkit_soccer import critic_state, game_logic, physics, sensors, tables
from marlkit_soccer.game import Game
from marlkit_soccer.sensor_tables import make_sensor_tables
from marlkit_soccer.world import World

# A function of an env or block index, the number of indices, and the function's other arguments.
type Stage = tuple[Callable[..., None], int, tuple[Any, ...]]


class Simulator:
    """Steps `num_envs` games. `views` has each team's `TimeStep`, which is updated in place."""

    def __init__(self, game: Game, teams: Sequence[TeamSpec], num_envs: int) -> None:
        self._game = game
        self.world = World(num_envs, game.num_bodies)
        padded_size = self.world.padded_size
        self._first, self._last, self._terminated = torch.zeros(3, padded_size, dtype=torch.bool)
        self._actions = torch.zeros(padded_size, len(game.players), dtype=torch.int64)
        team_actions = self._actions[:num_envs].split([team.num_agents for team in teams], dim=1)
        self._team_actions = [columns.numpy() for columns in team_actions]
        self._properties = tables.make_body_table(game)
        padded_views = [self._allocate_view(team) for team in teams]
        self.views = [view.map(lambda field: field[:num_envs]) for view in padded_views]
        self._stages = [
            bind_loop(function, iteration_count, *arguments)
            for function, iteration_count, arguments in self._generate_stages(teams, padded_views)
        ]

    def reset(self, seed: int) -> None:
        self.world.reset(seed)
        self._last.fill_(True)
        self._run_stages()

    def step(self, actions: Sequence[Tensor]) -> None:
        for action_buffer, team_actions in zip(self._team_actions, actions, strict=True):
            action_buffer[:] = team_actions.numpy(force=True)
        invalid_player = game_logic.find_invalid_action(
            self._actions.numpy(), self._properties, self._last.numpy()
        )
        if invalid_player >= 0:
            role = self._game.make_role(self._game.players[invalid_player][1].role)
            raise MarlkitError(f"a {role.name}'s action must be from 0 to {role.num_actions - 1}")
        self._run_stages()

    def _run_stages(self) -> None:
        for stage in self._stages:
            stage()

    def _allocate_view(self, team: TeamSpec) -> TimeStep:
        view = TimeStep.allocate(team, self.world.padded_size)
        state = view.state if team.agent_state_size else view.obs.flatten(1)
        return view._replace(
            state=state, first=self._first, last=self._last, terminated=self._terminated
        )

    def _generate_stages(
        self, teams: Sequence[TeamSpec], views: Sequence[TimeStep]
    ) -> Iterator[Stage]:
        game, world, properties = self._game, self.world, self._properties
        bodies, matches, first, last = world.bodies, world.matches, self._first, self._last
        num_games, num_blocks = world.padded_size, world.num_blocks
        rules = tables.make_rules_table(game)
        action_table = tables.make_move_table(game, [entry for _, entry in game.players])

        step_inputs = world.rng_states, self._actions, last, action_table
        yield game_logic.begin_step, num_games, (bodies, matches, *step_inputs, properties, rules)
        yield physics.simulate_step, num_blocks, (bodies, matches, properties, rules)
        yield game_logic.end_step, num_games, (matches, rules, first, last, self._terminated)
        for team, view in enumerate(views):
            reward_constants = (
                tables.make_reward_table(game, team),
                tables.get_attack_direction(team),
            )
            reward_buffers = first, last, view.reward, view.stats
            yield (
                game_logic.compute_rewards,
                num_games,
                (matches, rules, *reward_constants, *reward_buffers),
            )
            sensor_tables = make_sensor_tables(game, team)
            sensor_arguments = bodies, rules, sensor_tables, first, view.obs
            yield sensors.write_observations, num_blocks, sensor_arguments
            if teams[team].agent_state_size:
                layout = critic_state.make_state_layout(game, team)
                state_arguments = bodies, matches, rules, layout, view.state
                yield critic_state.write_state, num_blocks, state_arguments
