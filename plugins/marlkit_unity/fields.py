"""Converts one player's per-agent reports to one `TimeStep` row per field.

Unity reports an episode's end together with the next episode's first decision request, whereas
marlkit needs a `last` row and then a `first` row. If no other field has a pending decision, the
player is paused for that extra row. Otherwise the player must advance, because Unity cannot pause a
single field: the first decision receives the default action, and the second becomes the `first`
row. Rewards from before a `first` row are added to the following row.

A field whose agents have all ended gets its `last` row once it has agents again, so that the next
episode does not start without agents.
"""

from collections.abc import Sequence

import numpy as np

from marlkit import TimeStep, require
from marlkit_unity.behavior import ActionBatch, index_agents
from marlkit_unity.layout import Layout, Snapshot, require_equal_decision_periods
from marlkit_unity.player import Player, PlayerOutput
from marlkit_unity.slot_map import NO_SLOT_MESSAGE
from marlkit_unity.team_state import Mask, TeamActions, TeamState


class Fields:
    """Steps all F fields of one player, and writes each team's `TimeStep`."""

    def __init__(self, player: Player, layout: Layout, views: Sequence[TimeStep]) -> None:
        self._player = player
        self._teams = [TeamState(*pair) for pair in zip(layout.teams, views, strict=True)]
        self._team_ids = {team.team_id for team in layout.teams}
        self._agents: Snapshot = {}
        self._last = np.ones(layout.field_count, dtype=bool)
        self._end_pending = np.zeros_like(self._last)  # ended, but has no `last` row yet
        self._terminated = np.zeros_like(self._last)  # of each field's latest episode
        self._process_output(player.reset_scene())
        for team in self._teams:
            team.deferred_reward[:] = 0  # discard rewards from before the reset

    def step(self, actions: Sequence[TeamActions]) -> None:
        """Advance by one row, given each team's actions."""
        if not (self._has_agents & ~self._last).any():
            first, self._last = self._last, np.zeros_like(self._last)
            for team in self._teams:
                team.reward[:] = 0
                team.write_view(first, self._last, self._terminated)
            return
        actions_by_behavior: dict[str, ActionBatch] = {}
        for team, team_actions in zip(self._teams, actions, strict=True):
            actions_by_behavior |= team.get_actions(team_actions, use_default=self._last)
        self._process_output(self._player.send_actions(actions_by_behavior))

    def _process_output(self, output: PlayerOutput) -> None:
        require_equal_decision_periods(self._agents, output)
        self._agents = index_agents(batch for batch, _ in output.deciding)
        for batch, _ in output.deciding:
            behavior = batch.behavior
            require(behavior.team in self._team_ids, NO_SLOT_MESSAGE.format(behavior.name))
        for team in self._teams:
            team.receive_terminal_steps(output)
        in_progress = _reduce_any([team.continuing for team in self._teams])
        for team in self._teams:
            team.receive_decision_steps(output, self._agents, in_progress)
        self._has_agents = _reduce_any([team.present for team in self._teams])

        first, ended = self._last, np.zeros_like(self._last)
        if output.terminal:
            self._require_joint_endings(in_progress)
            ended = _reduce_any([team.done for team in self._teams]) & ~in_progress
        # An episode that ends before its `first` row had no action from the policy, and is skipped.
        self._end_pending |= ended & ~first
        self._last = self._end_pending & self._has_agents
        self._end_pending &= ~self._last
        for team in self._teams:
            team.write_rewards(first, at_boundary=ended | self._last)
        if output.terminal:
            self._record_endings(ended)
        for team in self._teams:
            team.write_view(first, self._last, self._terminated)

    def _require_joint_endings(self, in_progress: Mask) -> None:
        for team in self._teams:
            restarted = (team.done & team.present).any(1) & ~team.continuing.any(1)
            require(
                not (restarted & in_progress).any(),
                "One team began a new episode while the other continued. The teams of a field must "
                "end together; if agents have no group, set `fields`.",
            )

    def _record_endings(self, ended: Mask) -> None:
        """Store the outcome: a draw if truncated, otherwise a win for the higher final reward."""
        terminated = ~_reduce_any([team.truncated for team in self._teams])
        self._terminated[ended] = terminated[ended]
        for team, opponent in zip(self._teams, reversed(self._teams), strict=True):
            team.store_final_observations(ended)
            if team is not opponent:
                reward_margin = ((team.reward.mean(1) - opponent.reward.mean(1)) * terminated)[
                    ended
                ]
                team.stats[ended] = np.stack(
                    [reward_margin > 0, reward_margin == 0, reward_margin < 0], axis=1
                )


def _reduce_any(team_masks: Sequence[Mask]) -> Mask:
    """Reduce one mask [F, N] per team to [F]: true if any agent of any team is set."""
    return np.concatenate(team_masks, axis=1).any(1)
