"""One team's observations, rewards and actions in all F fields of a player."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from marlkit import TimeStep
from marlkit_unity.behavior import ActionBatch, AgentBatch, Behavior
from marlkit_unity.layout import Snapshot, TeamLayout
from marlkit_unity.player import PlayerOutput
from marlkit_unity.slot_map import NO_SLOT, SlotMap

type Mask = NDArray[np.bool]
# The result of `TeamSpec.split_action`: discrete [F, N] or [F, N, D], and continuous [F, N, C].
type TeamActions = tuple[NDArray[np.int64], NDArray[np.float32]]


class TeamState:
    """Scatters a team's agent reports into slots, and writes them to `view`.

    Attributes:
        present: [F, N] the agent is in the latest decision request.
        done: [F, N] the agent's episode ended since the previous decision request.
        truncated: [F, N] the agent's episode ended at a time limit.
        continuing: [F, N] the agent was in the previous decision request, and is not done.
        deferred_reward: [F, N] reward to add to the next row that is not `first`.
    """

    def __init__(self, layout: TeamLayout, view: TimeStep) -> None:
        self._team_id, self._spec = layout.team_id, layout.spec
        self._slot_map = SlotMap(layout, field_count=len(view.first))
        self._obs, self._legal = view.obs.numpy(), view.legal.numpy()
        self._first, self._last = view.first.numpy(), view.last.numpy()
        self._active, self._terminated = view.active.numpy(), view.terminated.numpy()
        self.reward, self.stats = view.reward.numpy(), view.stats.numpy()
        self._unmasked = TimeStep.allocate(layout.spec, 1).legal.numpy().repeat(len(view.first), 0)
        self._final_obs, self._final_active = np.zeros_like(self._obs), np.zeros_like(self._active)
        self.deferred_reward = np.zeros_like(self.reward)
        self.present = np.zeros_like(self._active)

    def get_actions(self, actions: TeamActions, use_default: Mask) -> dict[str, ActionBatch]:
        """Return each behavior's actions in request order. `use_default` [F] overrides a field."""
        discrete, continuous = _flatten_slots(actions[0]), _flatten_slots(actions[1])
        actions_by_behavior = {}
        for behavior, slots, forbidden in self._requests:
            is_default = use_default[slots // self._spec.num_agents]
            if self._spec.per_branch:
                choices = discrete[slots, : len(behavior.role.branches)]
            else:  # an overridden action may be out of range
                choices = behavior.choice_table[discrete[slots] * ~is_default]
            batch = ActionBatch(choices, continuous[slots, : behavior.role.continuous_size])
            if is_default.any():
                default_actions = behavior.build_default_actions(forbidden[is_default])
                batch.choices[is_default], batch.continuous[is_default] = default_actions
            actions_by_behavior[behavior.name] = batch
        return actions_by_behavior

    def receive_terminal_steps(self, output: PlayerOutput) -> None:
        self._terminal = SlotReports(self._obs.shape)
        self.truncated = np.zeros_like(self.present)
        for batch, truncated in output.terminal:
            if batch.behavior.team == self._team_id:
                # An agent without a decision request has no slot, and no episode to end.
                slots = self._slot_map.get_slots(batch)
                is_new = (slots != NO_SLOT) & ~_flatten_slots(self._terminal.received)[slots]
                self._terminal.add_batch(slots[is_new], batch, is_new)
                _flatten_slots(self.truncated)[slots[is_new]] = truncated[is_new]
        self.done = self._terminal.received
        self.continuing = self.present & ~self.done

    def receive_decision_steps(
        self, output: PlayerOutput, agents: Snapshot, in_progress: Mask
    ) -> None:
        team_agents = {
            i: agent for i, agent in agents.items() if agent.behavior.team == self._team_id
        }
        self._slot_map.assign_slots(team_agents, in_progress)
        self._decision = SlotReports(self._obs.shape)
        self._decision_legal = self._unmasked.copy()
        self._requests: list[tuple[Behavior, NDArray[np.intp], Mask]] = []
        for batch, forbidden in output.deciding:
            if batch.behavior.team == self._team_id:
                slots = self._slot_map.get_slots(batch)
                self._requests.append((batch.behavior, slots, forbidden))
                self._decision.add_batch(slots, batch)
                if forbidden.any():
                    self._apply_masks(batch.behavior, slots, forbidden)
        self.present = self._decision.received

    def _apply_masks(self, behavior: Behavior, slots: NDArray[np.intp], forbidden: Mask) -> None:
        legal = ~forbidden if self._spec.per_branch else behavior.get_legal_joint_actions(forbidden)
        columns = self._spec.get_action_columns(behavior.role)[: legal.shape[1]]
        _flatten_slots(self._decision_legal)[slots[:, None], columns] = legal

    def store_final_observations(self, ended: Mask) -> None:
        self._final_obs[ended] = self._terminal.obs[ended]
        self._final_active[ended] = self.done[ended]

    def write_rewards(self, first: Mask, at_boundary: Mask) -> None:
        """Write `reward`. Where `at_boundary` [F], decision rewards belong to the next episode."""
        # Every slot gets the group reward, as reported by a member present for the entire step.
        reporting_slot = (self.present.astype(int) + self.continuing).argmax(1)
        decision_reward = self._decision.reward + self._decision.get_group_reward(reporting_slot)
        total_reward = self.deferred_reward + decision_reward * ~at_boundary[:, None]
        if self.done.any():
            final_group_reward = self._terminal.get_group_reward(self._terminal.order.argmax(1))
            none_continuing = ~self.continuing.any(1, keepdims=True)
            total_reward += self._terminal.reward + final_group_reward * none_continuing
        self.reward[:] = total_reward * ~first[:, None]
        self.deferred_reward = np.where(
            at_boundary[:, None], decision_reward, total_reward * first[:, None]
        )

    def write_view(self, first: Mask, last: Mask, terminated: Mask) -> None:
        """Write the final observations where `last` [F], and the decision request elsewhere."""
        self._first[:], self._last[:], self._terminated[:] = first, last, last & terminated
        self._obs[:], self._active[:] = self._decision.obs, self.present
        self._legal[:] = self._decision_legal
        if last.any():
            self._obs[last], self._active[last] = self._final_obs[last], self._final_active[last]
            self._legal[last] = self._unmasked[last]


class SlotReports:
    """The terminal or the decision reports of one `PlayerOutput`. Other slots contain zeros."""

    def __init__(self, obs_shape: tuple[int, ...]) -> None:
        self.obs = np.zeros(obs_shape, dtype=np.float32)
        self.reward = np.zeros(obs_shape[:2], dtype=np.float32)
        self._group_reward = np.zeros(obs_shape[:2], dtype=np.float32)
        self.order = np.zeros(obs_shape[:2], dtype=int)  # the 1-based index of the slot's batch
        self._batch_count = 0

    @property
    def received(self) -> Mask:
        return self.order > 0

    def add_batch(
        self, slots: NDArray[np.intp], batch: AgentBatch, rows: Mask | slice = np.s_[:]
    ) -> None:
        self._batch_count += 1
        _flatten_slots(self.order)[slots] = self._batch_count
        _flatten_slots(self.obs)[slots, : batch.obs.shape[1]] = batch.obs[rows]
        _flatten_slots(self.reward)[slots] = batch.reward[rows]
        _flatten_slots(self._group_reward)[slots] = batch.group_reward[rows]

    def get_group_reward(self, slots: NDArray[np.intp]) -> NDArray[np.float32]:
        """Return [F, 1]: the group reward reported by the slot `slots[f]` of each field f."""
        return self._group_reward[np.arange(len(slots)), slots].reshape(-1, 1)


def _flatten_slots(array: NDArray[Any]) -> NDArray[Any]:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
