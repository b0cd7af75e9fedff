"""Infers a scene's teams, roles and fields, none of which the protocol states explicitly."""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

from marlkit import MAX_JOINT_ACTIONS, Role, TeamSpec, require
from marlkit_unity.behavior import NO_GROUP, Agent, Behavior, index_agents
from marlkit_unity.player import Player, PlayerOutput

OUTCOMES = ("win", "draw", "loss")
# Limits on the extra steps that detect whether agents switch between similar behaviors.
MAX_EXTRA_DECISIONS, MAX_EXTRA_EPISODES = 1000, 50

type BehaviorNames = frozenset[str]  # the behaviors that one role covers
type Snapshot = dict[int, Agent]  # the agents of one decision request, by id


@dataclass(frozen=True)
class TeamLayout:
    team_id: int
    spec: TeamSpec
    slot_behaviors: list[BehaviorNames]


@dataclass(frozen=True)
class Layout:
    field_count: int
    teams: list[TeamLayout]
    grouped: bool


def survey_scene(player: Player, decision_count: int, fields: int | None) -> Layout:
    """Send default actions for `decision_count` decisions, and infer the scene's `Layout`."""
    survey = Survey(player)
    for _ in range(decision_count - 1):
        survey.step_scene()
    if survey.has_similar_roles():  # agents may switch roles when an episode begins
        survey.reset_scene()
        for _ in range(MAX_EXTRA_DECISIONS):
            if not survey.has_similar_roles() or survey.episode_count >= MAX_EXTRA_EPISODES:
                break
            survey.step_scene()
    player.require_ignored_behaviors()

    team_ids = sorted({behavior.team for behavior in survey.behaviors.values()})
    require(len(team_ids) <= 2, f"The scene has the teams {team_ids}; marlkit supports one or two")
    counts_by_team = [survey.count_agents(team_id) for team_id in team_ids]
    field_count = _count_fields(counts_by_team, fields)
    stat_names = OUTCOMES if len(team_ids) == 2 else ()
    teams = []
    for team_id, team_counts in zip(team_ids, counts_by_team, strict=True):
        slot_behaviors = _list_slots(team_counts, field_count)
        roles = tuple(map(survey.build_role, slot_behaviors))
        teams.append(TeamLayout(team_id, _build_team_spec(roles, stat_names), slot_behaviors))
    return Layout(field_count, teams, grouped=any(team.group_count for team in counts_by_team))


def require_equal_decision_periods(previous_agents: Snapshot, output: PlayerOutput) -> None:
    """Check that every agent of the previous decision request has reported again."""
    batches = itertools.chain(output.terminal, output.deciding)
    missing_ids = previous_agents.keys() - {i for batch, _ in batches for i in batch.ids}
    role_names = sorted({previous_agents[agent_id].behavior.role.name for agent_id in missing_ids})
    require(
        not role_names,
        f"The scene has unequal decision periods: agents of {', '.join(role_names)} skipped a "
        "decision that others requested. Give every Decision Requester the same period and step.",
    )


@dataclass
class AgentCounts:
    """The largest numbers of one team's groups and agents that were observed simultaneously."""

    group_count: int
    per_group: Counter[BehaviorNames]
    ungrouped: Counter[BehaviorNames]


class Survey:
    """Records a scene's agents. Behaviors between which an ungrouped agent switches form a role."""

    def __init__(self, player: Player) -> None:
        self.behaviors: dict[str, Behavior] = {}
        self.episode_count = 0
        self._player = player
        self._snapshots: list[Snapshot] = [{}]
        self._roles: dict[str, BehaviorNames] = {}
        self._ungrouped_behaviors: set[Behavior] = set()
        self._latest_behaviors: dict[int, Behavior] = {}  # of ungrouped agents, by id
        self.reset_scene()

    def reset_scene(self) -> None:
        self._record_output(self._player.reset_scene())

    def step_scene(self) -> None:
        actions = {
            batch.behavior.name: batch.behavior.build_default_actions(forbidden)
            for batch, forbidden in self._output.deciding
        }
        output = self._player.send_actions(actions)
        require_equal_decision_periods(self._snapshots[-1], output)
        self.episode_count += sum(len(batch.ids) for batch, _ in output.terminal)
        self._record_output(output)

    def has_similar_roles(self) -> bool:
        """Return whether ungrouped teammates have separate roles with identical shapes."""
        return any(
            _are_interchangeable(behavior, other_behavior)
            and other_behavior.name not in self._roles[behavior.name]
            for behavior, other_behavior in itertools.combinations(self._ungrouped_behaviors, 2)
        )

    def count_agents(self, team_id: int) -> AgentCounts:
        counts = AgentCounts(0, Counter(), Counter())
        for snapshot in self._snapshots:
            counts_by_group: defaultdict[int, Counter[BehaviorNames]] = defaultdict(Counter)
            for behavior, group in snapshot.values():
                if behavior.team == team_id:
                    counts_by_group[group][self._roles[behavior.name]] += 1
            counts.ungrouped |= counts_by_group.pop(NO_GROUP, Counter())
            counts.group_count = max(counts.group_count, len(counts_by_group))
            for member_counts in counts_by_group.values():
                counts.per_group |= member_counts
        return counts

    def build_role(self, behavior_names: BehaviorNames) -> Role:
        roles = [self.behaviors[name].role for name in sorted(behavior_names)]
        return replace(roles[0], name="+".join(role.name for role in roles))

    def _record_output(self, output: PlayerOutput) -> None:
        self._output = output
        snapshot = index_agents(batch for batch, _ in output.deciding)
        if snapshot == self._snapshots[-1]:
            return
        self._snapshots.append(snapshot)
        for agent_id, (behavior, group) in snapshot.items():
            self.behaviors[behavior.name] = behavior
            self._roles.setdefault(behavior.name, frozenset([behavior.name]))
            if group == NO_GROUP:
                previous_behavior = self._latest_behaviors.get(agent_id, behavior)
                self._latest_behaviors[agent_id] = behavior
                self._ungrouped_behaviors.add(behavior)
                if _are_interchangeable(previous_behavior, behavior):
                    merged_names = self._roles[previous_behavior.name] | self._roles[behavior.name]
                    self._roles |= dict.fromkeys(merged_names, merged_names)


def _build_team_spec(roles: tuple[Role, ...], stat_names: tuple[str, ...]) -> TeamSpec:
    """The state is the team's observations, unless critics must encode images or entities."""
    has_state = not any(role.structured_sensors for role in roles)
    return TeamSpec(
        roles,
        shared_state_size=has_state * len(roles) * max(role.obs_size for role in roles),
        stat_names=stat_names,
        state_is_obs=has_state,
        per_branch=any(role.num_actions > MAX_JOINT_ACTIONS for role in roles),
    )


def _are_interchangeable(behavior: Behavior, other_behavior: Behavior) -> bool:
    return behavior.team == other_behavior.team and behavior.matches_shapes(other_behavior.role)


def _count_fields(counts_by_team: list[AgentCounts], fields: int | None) -> int:
    """Return each team's group count or, without groups, the GCD of the agent counts."""
    group_counts = {team_counts.group_count for team_counts in counts_by_team} - {0}
    require(
        len(group_counts) <= 1,
        f"The teams have {sorted(group_counts)} groups, which cannot be paired",
    )
    require(
        not (group_counts and fields) or group_counts == {fields},
        f"fields={fields}, but each team has {max(group_counts, default=0)} agent groups",
    )
    ungrouped_counts = [
        count for team_counts in counts_by_team for count in team_counts.ungrouped.values()
    ]
    field_count = fields or max(group_counts, default=math.gcd(*ungrouped_counts))
    require(
        all(count % field_count == 0 for count in ungrouped_counts),
        f"The ungrouped agents ({ungrouped_counts} by behavior) cannot be divided equally among "
        f"{field_count} fields",
    )
    return field_count


def _list_slots(counts: AgentCounts, field_count: int) -> list[BehaviorNames]:
    """Return each slot's behaviors, the most numerous role first. Unused slots stay vacant."""
    ungrouped_per_field = Counter(
        {behavior_names: count // field_count for behavior_names, count in counts.ungrouped.items()}
    )
    slot_counts = counts.per_group | ungrouped_per_field
    role_behaviors = sorted(
        slot_counts,
        key=lambda behavior_names: (-slot_counts[behavior_names], sorted(behavior_names)),
    )
    return [
        behavior_names
        for behavior_names in role_behaviors
        for _ in range(slot_counts[behavior_names])
    ]
