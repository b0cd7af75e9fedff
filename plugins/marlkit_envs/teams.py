"""The `env.teams` setting: assigning another library's agents to teams by name."""

import string
from collections.abc import Callable, Collection, Sequence
from typing import Annotated, Any, Literal

from pydantic import ValidationError, WrapValidator

from marlkit import MarlkitError, require

_MAX_LISTED_NAMES = 8


def _validate_setting(value: Any, validate: Callable[[Any], Any]) -> Any:
    """Replace pydantic's error, which describes only the first member of the union."""
    try:
        return validate(value)
    except ValidationError:
        raise MarlkitError(
            f"env.teams={value} must be auto, one, or a name prefix (or a list of prefixes) for "
            "each of two teams, such as [adversary,agent]"
        ) from None


type Prefixes = str | int | list[str | int]
# "auto" is one team unless the agents are opposed. "one" and None are one team in any case.
type TeamsSetting = Annotated[
    Literal["auto", "one"] | tuple[Prefixes, Prefixes] | None, WrapValidator(_validate_setting)
]


def assign_teams(agent_names: Sequence[str], teams: TeamsSetting) -> list[list[int]]:
    """Return each team's indices into `agent_names`. The best-matching prefix selects the team."""
    if not isinstance(teams, tuple):
        return [list(range(len(agent_names)))]
    prefixes = [list(map(str, team if isinstance(team, list) else [team])) for team in teams]
    error_prefix = (
        f"env.teams={list(teams)} must split the agents {list(agent_names)} by name prefix"
    )
    indices: list[list[int]] = [[], []]
    for index, agent_name in enumerate(agent_names):
        match_scores = [_score_prefixes(agent_name, team) for team in prefixes]
        require(
            match_scores[0] != match_scores[1],
            f"{error_prefix}, but {agent_name} matches neither team or both",
        )
        indices[match_scores.index(max(match_scores))].append(index)
    require(all(indices), f"{error_prefix}, but it leaves a team empty")
    return indices


def _score_prefixes(agent_name: str, prefixes: Sequence[str]) -> tuple[bool, int]:
    """Prefer a match that does not end inside a number (agent_1 in agent_10), then a longer one."""
    match_scores = (
        (not (prefix[-1:].isdigit() and agent_name[len(prefix) :][:1].isdigit()), len(prefix))
        for prefix in prefixes
        if agent_name.startswith(prefix)
    )
    return max(match_scores, default=(False, -1))


def describe_teams(teams: Sequence[Sequence[str]]) -> str:
    """Return a line that lists each team's agent names."""
    if len(teams) == 1:
        return f"One team: {_format_names(teams[0])}"
    return ". ".join(f"Team {index}: {_format_names(team)}" for index, team in enumerate(teams))


def make_opposed_error(
    agent_names: Sequence[str], opponent_names: Collection[str], reason: str
) -> MarlkitError:
    """Return the error for `opponent_names` sharing a team with the other `agent_names`."""
    first_team = [
        agent_name
        for agent_name in agent_names
        if (agent_name in opponent_names) == (agent_names[0] in opponent_names)
    ]
    second_team = [agent_name for agent_name in agent_names if agent_name not in first_team]
    teams_setting = (
        f"[{_format_prefixes(first_team, second_team)},{_format_prefixes(second_team, first_team)}]"
    )
    return MarlkitError(
        f"The rewards of ({_format_names(first_team)}) and ({_format_names(second_team)}) are "
        f"opposed: {reason}. Set env.teams='{teams_setting}' for two teams, or env.teams=one to "
        "keep one team."
    )


def _format_names(agent_names: Sequence[str]) -> str:
    if len(agent_names) <= _MAX_LISTED_NAMES:
        return ", ".join(agent_names)
    return f"{agent_names[0]}, {agent_names[1]}, ..., {agent_names[-1]} ({len(agent_names)} agents)"


def _format_prefixes(team: Sequence[str], other_team: Sequence[str]) -> str:
    """Return a short `env.teams` entry that matches `team` and not `other_team`."""
    name_stems = list(
        dict.fromkeys(agent_name.rstrip(string.digits).rstrip("_- ") for agent_name in team)
    )
    prefixes = (
        team
        if any(agent_name.startswith(tuple(name_stems)) for agent_name in other_team)
        else name_stems
    )
    return prefixes[0] if len(prefixes) == 1 else f"[{','.join(prefixes)}]"
