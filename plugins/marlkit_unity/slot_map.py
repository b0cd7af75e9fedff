"""Maps one team's Unity agent ids to flat slot indices, `field * N + slot`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from marlkit import require
from marlkit_unity.behavior import NO_GROUP, Agent, AgentBatch
from marlkit_unity.layout import Snapshot, TeamLayout

NO_SLOT = -1
NO_SLOT_MESSAGE = "More agents of {} appeared than the survey observed; increase `survey_steps`"


class SlotMap:
    """Assigns groups to fields and agents to slots, both in the order of their ids.

    Ids differ between launches. They also change when an agent is re-enabled, a group is recreated
    or the scene is reloaded, so a new agent or group takes a vacant slot or field.
    """

    def __init__(self, team: TeamLayout, field_count: int) -> None:
        self._team, self._slots_per_field = team, team.spec.num_agents
        self._field_groups = [NO_GROUP] * field_count  # the latest group of each field
        self._latest_agent_ids: dict[int, int] = {}  # by slot, including vacant slots
        self._agents: Snapshot = {}
        self._slots: dict[int, int] = {}  # by agent id, for `_agents`

    def get_slots(self, batch: AgentBatch) -> NDArray[np.intp]:
        """Return [n] slots, with NO_SLOT for an agent absent from the latest decision request."""
        return np.array([self._slots.get(agent_id, NO_SLOT) for agent_id in batch.ids])

    def assign_slots(self, agents: Snapshot, in_progress: NDArray[np.bool]) -> None:
        """Assign a slot to each of `agents`, and vacate all other slots.

        `in_progress` [F] marks the fields whose episode continues, which have the lowest priority.
        """
        if agents == self._agents:
            return
        previous_slots = {agent_id: slot for slot, agent_id in self._latest_agent_ids.items()}
        self._assign_groups(agents, previous_slots, in_progress)
        self._slots = {i: s for i, s in self._slots.items() if agents.get(i) == self._agents[i]}
        self._agents = agents
        unassigned_ids = agents.keys() - self._slots.keys()
        for agent_id in sorted(unassigned_ids, key=lambda i: (i not in previous_slots, i)):
            slot = self._select_slot(agents[agent_id], previous_slots.get(agent_id), in_progress)
            self._slots[agent_id] = slot
        self._latest_agent_ids = {
            slot: agent_id
            for slot, agent_id in self._latest_agent_ids.items()
            if agent_id not in agents
        } | {slot: agent_id for agent_id, slot in self._slots.items()}

    def _assign_groups(
        self, agents: Snapshot, previous_slots: dict[int, int], in_progress: NDArray[np.bool]
    ) -> None:
        """Give each new group a vacant field, preferably its members' previous field."""
        groups = {agent.group for agent in agents.values()} - {NO_GROUP}
        for group in sorted(groups.difference(self._field_groups)):
            member_ids = [agent_id for agent_id, agent in agents.items() if agent.group == group]
            previous_fields = {
                previous_slots[i] // self._slots_per_field
                for i in member_ids
                if i in previous_slots
            }
            ranked_fields = [
                (field not in previous_fields, in_progress[field], field)
                for field, assigned_group in enumerate(self._field_groups)
                if assigned_group not in groups
            ]
            require(ranked_fields, NO_SLOT_MESSAGE.format(agents[member_ids[0]].behavior.name))
            self._field_groups[min(ranked_fields)[-1]] = group

    def _select_slot(
        self, agent: Agent, previous_slot: int | None, in_progress: NDArray[np.bool]
    ) -> int:
        """Return a vacant slot of the agent's behavior or, after a switch, of the same shapes."""
        fields: Sequence[int] = range(len(self._field_groups))
        if agent.group != NO_GROUP:
            fields = [self._field_groups.index(agent.group)]
        elif previous_slot is not None:
            fields = [previous_slot // self._slots_per_field]
        occupied_slots, ranked_slots = set(self._slots.values()), []
        for index, role in enumerate(self._team.spec.roles):
            is_own_role = agent.behavior.name in self._team.slot_behaviors[index]
            if is_own_role or (previous_slot is not None and agent.behavior.matches_shapes(role)):
                ranked_slots += [
                    (not is_own_role, slot != previous_slot, in_progress[field], slot)
                    for field in fields
                    if (slot := field * self._slots_per_field + index) not in occupied_slots
                ]
        require(ranked_slots, NO_SLOT_MESSAGE.format(agent.behavior.name))
        return min(ranked_slots)[-1]
