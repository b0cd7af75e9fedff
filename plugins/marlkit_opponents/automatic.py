"""The default opponent."""

from marlkit import Env, Opponent
from marlkit_opponents.frozen import Frozen, get_strongest_policy_name
from marlkit_opponents.self_play import SelfPlay, ZeroSumSetting


def choose_opponent(
    env: Env, team: int = 1, seed: int = 0, zero_sum_rewards: ZeroSumSetting = False
) -> Opponent | None:
    """Return the first available opponent: pretrained, symmetric self-play, scripted, random."""
    if len(env.teams) == 1:
        return None
    policy_name = get_strongest_policy_name(env, team)
    if policy_name != "pretrained" and env.teams[0].plays_like(env.teams[1]):
        return SelfPlay(env, team, seed, zero_sum_rewards=zero_sum_rewards)
    return Frozen(env, policy_name, team)
