"""Compare the SMAX kernel with JaxMARL's HeuristicEnemySMAX. Requires `pip install jaxmarl==0.2.0`.

    python benchmarks/smax_fidelity.py [MAP ...]

Each step starts from JaxMARL's state and uses its random numbers, so that rounding errors do not
accumulate. A step can still differ where rounding changes a comparison, such as a range check.
Initial states are compared by their distributions. The exit status is 1 if a comparison fails.
"""

import argparse
import sys
from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario
from scipy import stats

from marlkit_envs.smax import Smax
from marlkit_envs.smax_battle import TICK_SECONDS, TICKS_PER_STEP, simulate_step
from marlkit_envs.smax_units import ATTACK, COOLDOWN, DIRECTIONS, MAP_SIZE, MAPS, STOP
from marlkit_kernels.jit import inlined

EPISODE_COUNT = 256
TOLERANCE = 1e-4
MAX_MISMATCH_RATE = 1e-3
MIN_P_VALUE = 1e-4


@inlined
def step_without_sampling(env, data, actions, rng, out):
    simulate_step(env, data, actions, out)


class ExternalNoiseSmax(Smax):
    """The caller writes `data.cooldown_noise` and `data.pursuit_noise` before each step."""

    functions = Smax.functions._replace(step=step_without_sampling)


def make_reference_step(reference: HeuristicEnemySMAX):
    """Return a batched function of (key, state, actions) that also outputs its random numbers."""

    def sample_offset(key):
        return jax.random.uniform(key, minval=-TICK_SECONDS, maxval=2 * TICK_SECONDS)

    def sample_tick_offsets(key, _):
        key, tick_key = jax.random.split(key)
        return key, jax.vmap(sample_offset)(jax.random.split(tick_key, len(reference.all_agents)))

    def stack_agents(values_by_agent: dict):
        return jnp.stack([values_by_agent[agent] for agent in reference.agents])

    def run_step(key, state, actions):
        action_dict = dict(zip(reference.agents, actions, strict=True))
        obs, state, reward, done, _ = reference.step_env(key, state, action_dict)
        # Repeat the key splits of `step_env`.
        battle_key, policy_key = jax.random.split(key)
        enemy_keys = jax.random.split(policy_key, reference.num_enemies)
        pursuit_noise = jax.vmap(lambda key: jax.random.uniform(jax.random.split(key)[0]))(
            enemy_keys
        )
        _, tick_offsets = jax.lax.scan(sample_tick_offsets, battle_key, length=TICKS_PER_STEP)
        expected = {
            "obs": stack_agents(obs),
            "legal": stack_agents(reference.get_avail_actions(state)),
            "active": ~stack_agents(done),
            "reward": stack_agents(reward),
            "last": done["__all__"],
        }
        return state, expected, pursuit_noise, tick_offsets

    return jax.jit(jax.vmap(run_step))


def select_cooldown_noise(tick_offsets: np.ndarray, battle) -> np.ndarray:
    """Reduce JaxMARL's offsets [B, ticks, U] to those of the ticks in which each unit attacked.

    That tick is identified from the cooldown after the step. Other units use no offset.
    """
    elapsed_seconds = TICK_SECONDS * np.arange(TICKS_PER_STEP)[::-1, None]
    candidate_cooldowns = COOLDOWN[battle.unit_types][:, None] + tick_offsets - elapsed_seconds
    attack_ticks = np.abs(candidate_cooldowns - battle.unit_weapon_cooldowns[:, None]).argmin(
        1, keepdims=True
    )
    return np.take_along_axis(tick_offsets, attack_ticks, 1)[:, 0]


def copy_battle(battle, env: Smax) -> None:
    """Write JaxMARL's state to the kernel's arrays."""
    data = env.data
    data.unit_type[:], data.position[:] = battle.unit_types, battle.unit_positions
    data.health[:], data.cooldown[:] = battle.unit_health, battle.unit_weapon_cooldowns
    move_actions = (
        np.abs(battle.prev_movement_actions[..., None, :] - DIRECTIONS).sum(-1).argmin(-1)
    )
    data.action[:] = np.where(
        battle.prev_attack_actions > 0, battle.prev_attack_actions, move_actions
    )


def select_actions(legal: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Attack the first enemy in range, or stop. Higher env indices take more random actions.

    Random actions include illegal ones, and each env repeats one move so that units reach walls.
    """
    num_envs, agent_count, action_count = legal.shape
    attack_mask = legal[..., ATTACK:]
    actions = np.where(attack_mask.any(-1), ATTACK + attack_mask.argmax(-1), STOP)
    random_action_probability = np.linspace(0, 1, num_envs)[:, None] ** 2
    random_actions = np.where(
        rng.random(actions.shape) < 0.5,
        rng.integers(action_count, size=(num_envs, agent_count)),
        np.arange(num_envs)[:, None] % STOP,
    )
    return np.where(rng.random(actions.shape) < random_action_probability, random_actions, actions)


def compare_initial_states(battle, env: Smax) -> float:
    """Return the minimum p-value of Kolmogorov-Smirnov tests on features of the initial states."""

    def compute_features(position: np.ndarray, unit_type: np.ndarray) -> list[np.ndarray]:
        ally_position, enemy_position = position[:, 0], position[:, env.data.ally_count]
        position_pairs = (
            (ally_position, position[:, 1]),
            (ally_position, enemy_position),
            (ally_position, MAP_SIZE / 2),
            (enemy_position, MAP_SIZE / 2),
        )
        distances = [
            np.linalg.norm(first_position - second_position, axis=-1)
            for first_position, second_position in position_pairs
        ]
        return [*ally_position.T, *enemy_position.T, *distances, *unit_type.T]

    actual = compute_features(env.data.position, env.data.unit_type)
    expected = compute_features(battle.unit_positions, battle.unit_types)
    return min(stats.ks_2samp(*pair).pvalue for pair in zip(actual, expected, strict=True))


def compare_map(map_name: str, **env_options: bool) -> bool:
    """Print one row of results, and return whether the kernel agrees with JaxMARL."""
    reference = HeuristicEnemySMAX(scenario=map_name_to_scenario(map_name), **env_options)
    run_reference_step = make_reference_step(reference)
    env = ExternalNoiseSmax(EPISODE_COUNT, map_name, **env_options)
    [view], data = env.observe(), env.data
    keys = jax.random.split(jax.random.key(0), (env.max_steps + 1, EPISODE_COUNT))
    state = jax.device_get(jax.vmap(reference.reset)(keys[-1])[1])
    p_value = compare_initial_states(state.state, env)
    data.waypoint[:] = MAP_SIZE - state.state.unit_positions

    rng, event_counts, is_running = (
        np.random.default_rng(0),
        Counter(),
        np.ones(EPISODE_COUNT, bool),
    )
    for step in range(env.max_steps):
        copy_battle(state.state, env)
        actions = select_actions(view.legal.numpy(), rng)
        outputs = jax.device_get(run_reference_step(keys[step], state, actions))
        state, expected, data.pursuit_noise[:, data.ally_count :], tick_offsets = outputs
        battle = state.state
        data.cooldown_noise[:] = select_cooldown_noise(tick_offsets, battle)
        env.step([torch.from_numpy(actions)])

        has_won = expected["reward"][:, 0] >= 1  # the criterion of JaxMARL's SMAXLogWrapper
        comparison_pairs = [
            (getattr(view, name).numpy(), expected_values)
            for name, expected_values in expected.items()
        ]
        comparison_pairs += [
            (view.stats[:, 1].numpy(), has_won),
            (data.position, battle.unit_positions),
            (data.health, battle.unit_health),
            (data.cooldown, battle.unit_weapon_cooldowns),
        ]
        has_mismatch = np.zeros(EPISODE_COUNT, bool)
        for actual, expected_values in comparison_pairs:
            absolute_error = np.abs(actual.astype(np.float32) - expected_values).reshape(
                EPISODE_COUNT, -1
            )
            has_mismatch |= ~(absolute_error <= TOLERANCE).all(1)
        event_counts["steps"] += is_running.sum()
        event_counts["mismatches"] += (has_mismatch & is_running).sum()
        event_counts["wins"] += (has_won & is_running).sum()
        event_counts["timeouts"] += ((view.last & ~view.terminated).numpy() & is_running).sum()
        is_running &= ~(expected["last"] | view.last.numpy())
        if not is_running.any():
            break
    summary = ", ".join(f"{count:,} {name}" for name, count in event_counts.items())
    print(f"{map_name:<18}{summary}; initial states: p >= {p_value:.3f}", flush=True)
    return (
        event_counts["mismatches"] <= MAX_MISMATCH_RATE * event_counts["steps"]
        and p_value >= MIN_P_VALUE
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", nargs="*", help=f"any of {', '.join(MAPS)}; all by default")
    parser.add_argument("--hide-enemy-actions", action="store_true")
    parser.add_argument("--harmless-walls", action="store_true")
    arguments = parser.parse_args()
    env_options = {
        "see_enemy_actions": not arguments.hide_enemy_actions,
        "walls_cause_death": not arguments.harmless_walls,
    }
    results = [compare_map(map_name, **env_options) for map_name in arguments.maps or MAPS]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
