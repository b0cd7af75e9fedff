import json

import numpy as np
import pytest
import torch
import yaml

from envs.adapter_helpers import (
    ENVS_MODULE,
    SMALL_RUN_OVERRIDES,
    SPREAD,
    collect_random_steps,
    make_stub_env,
    step_env,
)
from marlkit import MarlkitError
from marlkit_coma.recurrent_critics import RecurrentV
from marlkit_envs.python_envs import Gymnasium, PettingZoo
from marlkit_envs.reward_monitor import RewardMonitor
from marlkit_envs.teams import assign_teams
from marlkit_envs.vmas_env import Vmas

MATCHING_PENNIES_ID = f"{ENVS_MODULE}:MatchingPennies"
SHARED_TASK_ID = f"{ENVS_MODULE}:SharedTaskEnv"


def test_prefixes_split_the_agents_into_two_teams():
    env = PettingZoo(num_envs=2, id="mpe2.simple_tag_v4", teams=["agent", "adversary"])
    assert [(team.num_agents, team.obs_size) for team in env.teams] == [(1, 14), (3, 16)]
    env.step([torch.full((2, 1), 1), torch.full((2, 3), 2)])
    prey, predators = env.observe()
    assert prey.obs[..., 0].median() < 0 < predators.obs[..., 0].median()  # x velocities
    with pytest.raises(MarlkitError, match="adversary_0"):
        PettingZoo(num_envs=1, id="mpe2.simple_tag_v4", teams=["agent", "hunter"])


@pytest.mark.parametrize(
    ("teams", "expected"),
    [
        (("red_1", "red"), [[0], [1, 2]]),
        (("red", "red_10"), [[0, 2], [1]]),
        ((["red_2", "red_1"], "red_10"), [[0, 2], [1]]),
    ],
)
def test_an_agent_joins_the_team_with_the_most_specific_prefix(teams, expected):
    assert assign_teams(["red_1", "red_10", "red_2"], teams) == expected


@pytest.mark.parametrize(
    ("adapter_class", "env_id", "teams_setting"),
    [
        (PettingZoo, f"{ENVS_MODULE}:ZeroSumEnv", "[a,[b,c]]"),
        (PettingZoo, f"{ENVS_MODULE}:SurvivalEnv", "[a,[b,c]]"),
        (PettingZoo, "mpe2.simple_tag_v4", "[adversary,agent]"),
        (PettingZoo, "mpe2.simple_adversary_v3", "[adversary,agent]"),
        (PettingZoo, "mpe2.simple_world_comm_v3", "[[leadadversary,adversary],agent]"),
        (Gymnasium, MATCHING_PENNIES_ID, "[even,odd]"),
        (Vmas, "simple_crypto", "[eve,[bob,alice]]"),
    ],
)
def test_opposed_agents_are_refused_with_a_suggested_teams_setting(
    adapter_class, env_id, teams_setting
):
    with pytest.raises(MarlkitError) as error:
        collect_random_steps(adapter_class(num_envs=2, id=env_id), 60)
    assert f"env.teams='{teams_setting}'" in str(error.value)
    assert "env.teams=one" in str(error.value)
    for teams, team_count in [(yaml.safe_load(teams_setting), 2), ("one", 1)]:
        env = adapter_class(num_envs=2, id=env_id, teams=teams)
        collect_random_steps(env, 20)
        assert len(env.teams) == team_count


def test_the_first_opposed_reward_is_refused_at_any_step():
    env = PettingZoo(num_envs=1, id=f"{ENVS_MODULE}:ZeroSumEnv", kwargs={"delay": 301})
    for _ in range(401):  # 301 steps and 100 resets
        step_env(env, 0, 0, 0)
    with pytest.raises(MarlkitError, match="opposed"):
        step_env(env, 0, 0, 0)


def generate_rewards(reward_structure):
    """Return [300, 8, 3] rewards with the structure named by `reward_structure`."""
    rng = np.random.default_rng(0)
    shape = (300, 8, 3)
    noise, shared_noise = rng.normal(size=shape), rng.normal(size=(300, 8, 1))
    team_signs = np.array([1, -1, -1])
    outcome_rewards = np.sign(shared_noise) * (rng.random(shared_noise.shape) < 0.005) * team_signs
    recipient_one_hot = np.eye(3)[rng.integers(3, size=shape[:2])]
    return {
        "noisy zero-sum": shared_noise * team_signs + 0.5 * noise,
        "constant-sum": recipient_one_hot,
        "sparse outcome with a step cost": outcome_rewards - 0.01,
        "sparse outcome with shared shaping": outcome_rewards + 0.1 * shared_noise,
        "independent unit steps": np.sign(noise),
        "independent random walks": noise.cumsum(0),
        "one recipient at a time": recipient_one_hot * (shared_noise > 0),
        "one recipient with a step cost": recipient_one_hot * (shared_noise > -1) - 0.01,
        "one recipient with a large step cost": recipient_one_hot * (shared_noise > -1) - 0.5,
        "taking turns": np.zeros(shape) + np.eye(3)[np.arange(300) % 2, None],
        "individual bonus with a step cost": 5.0 * (noise > 2) - 0.1,
        "constant": np.zeros(shape) + np.array([0.1, -0.3, 0.7]),
    }[reward_structure].astype(np.float32)


def monitor_rewards(*reward_structures):
    """Return a monitor that has checked each of `reward_structures`, in 10-step episodes."""
    monitor = RewardMonitor(["a", "b", "c"], num_envs=8)
    all_true, all_false = np.ones(8, bool), np.zeros(8, bool)
    for episode_rewards in np.concatenate(list(map(generate_rewards, reward_structures))).reshape(
        -1, 10, 8, 3
    ):
        monitor.check_rewards(np.zeros((8, 3)), first=all_true, last=all_false)
        for step, rewards in enumerate(episode_rewards, 1):
            monitor.check_rewards(
                rewards, first=all_false, last=all_true if step == 10 else all_false
            )
    return monitor


@pytest.mark.parametrize(
    "reward_structure",
    [
        "noisy zero-sum",
        "constant-sum",
        "sparse outcome with a step cost",
        "sparse outcome with shared shaping",
    ],
)
def test_opposed_rewards_need_not_sum_to_zero(reward_structure):
    with pytest.raises(MarlkitError, match="opposed"):
        monitor_rewards(reward_structure)


@pytest.mark.parametrize(
    "reward_structure",
    [
        "independent unit steps",
        "independent random walks",
        "one recipient at a time",
        "one recipient with a step cost",
        "one recipient with a large step cost",
        "taking turns",
        "individual bonus with a step cost",
        "constant",
    ],
)
def test_individual_rewards_are_not_opposed(reward_structure):
    assert monitor_rewards(reward_structure).is_window_complete


def test_the_statistical_tests_stop_after_the_initial_window():
    monitor = monitor_rewards("constant", "noisy zero-sum")
    assert monitor.reward_moments.count == 2048


def test_an_optimal_policy_for_shared_tasks_needs_the_statistical_checks_disabled():
    def step_optimally(env):
        for _ in range(300):
            step_env(env, 0, 0, 0)

    with pytest.raises(MarlkitError, match="episode returns"):
        step_optimally(PettingZoo(num_envs=1, id=SHARED_TASK_ID))
    env = PettingZoo(num_envs=1, id=SHARED_TASK_ID)
    env.disable_statistical_checks()
    step_optimally(env)


@pytest.mark.parametrize(
    ("adapter_class", "env_id", "kwargs"),
    [
        (Gymnasium, "lbforaging:Foraging-5x5-3p-2f-v3", {"penalty": 0.1}),
        (PettingZoo, SPREAD, {}),
        (PettingZoo, "sisl/pursuit-v6", {"shared_reward": False, "n_pursuers": 3}),
    ],
)
def test_a_cooperative_env_with_individual_rewards_is_one_team(adapter_class, env_id, kwargs):
    rewards = collect_random_steps(adapter_class(num_envs=2, id=env_id, kwargs=kwargs), 80).reward
    assert (rewards != rewards[..., :1]).any()


@pytest.mark.parametrize("teams", ["two", ["a"], ["a", "b", "c"]])
def test_an_invalid_teams_setting_is_refused_with_the_valid_forms(teams):
    with pytest.raises(MarlkitError, match=r"must be auto, one, or .* two teams"):
        PettingZoo(num_envs=1, id=f"{ENVS_MODULE}:StubEnv", teams=teams)


def test_the_description_names_the_teams():
    env_id = f"{ENVS_MODULE}:StubEnv"
    assert PettingZoo(num_envs=1, id=env_id).description.endswith("One team: a, b, c")
    env = PettingZoo(num_envs=1, id=env_id, teams=[["a", "c"], "b"])
    assert env.description.endswith("Team 0: a, c. Team 1: b")


def test_the_state_identifies_the_team():
    env = PettingZoo(num_envs=1, id=f"{ENVS_MODULE}:StateMethodEnv", teams=["a", ["b", "c"]])
    env.step([torch.tensor([[0]]), torch.tensor([[0, 0]])])
    states = [view.state[0].tolist() for view in env.observe()]
    assert states == [[11] * 4 + [1, 0], [11] * 4 + [0, 1]]


@pytest.mark.parametrize(
    ("class_name", "settings", "expected"),
    [
        ("StubEnv", {}, True),
        ("StubEnv", {"teams": ["a", ["b", "c"]]}, True),
        ("StubEnv", {"flatten_observations": True}, False),
        ("StateMethodEnv", {}, False),
        ("StateMethodEnv", {"use_state": False}, True),
    ],
)
def test_state_is_obs_is_set_if_the_state_only_concatenates_the_observations(
    class_name, settings, expected
):
    env, _ = make_stub_env(class_name, settings)
    assert {team.state_is_obs for team in env.teams} == {expected}


@pytest.mark.parametrize("team_index", [0, 1])
def test_the_recurrent_critic_takes_the_other_teams_observations_as_input(
    team_index, marlkit, monkeypatch
):
    inputs = []
    unroll = RecurrentV.unroll

    def record_inputs(critic, rollout, hidden_state):
        inputs.append((critic, rollout.map(torch.clone), hidden_state))
        return unroll(critic, rollout, hidden_state)

    monkeypatch.setattr(RecurrentV, "unroll", record_inputs)
    marlkit(
        *("env=pettingzoo", f"env.id={ENVS_MODULE}:StubEnv", "env.teams=[a,[b,c]]"),
        *("learner=mappo", "critic=recurrent_v", "opponent=random", f"team={team_index}"),
        *(*SMALL_RUN_OVERRIDES, "chunk_length=4", "steps=12"),
    )
    critic, rollout, hidden_state = inputs[0]
    all_obs = rollout.steps.state[..., :6]  # a's observation, then b's and c's
    assert torch.equal(rollout.opponent_obs, all_obs[..., :2] if team_index else all_obs[..., 2:])
    value, value_without_opponent, value_without_state = (
        unroll(critic, variant, hidden_state)[0].value
        for variant in (
            rollout,
            rollout._replace(opponent_obs=0 * rollout.opponent_obs),
            rollout._replace(steps=rollout.steps._replace(state=0 * rollout.steps.state)),
        )
    )
    assert not torch.equal(value_without_opponent, value)
    assert torch.equal(value_without_state, value)


def test_training_on_opposed_rewards_is_refused(run_failing_command):
    message = run_failing_command(
        "env=gymnasium", f"env.id={MATCHING_PENNIES_ID}", *SMALL_RUN_OVERRIDES, "steps=200"
    )
    assert "env.teams='[even,odd]'" in message


@pytest.mark.parametrize(
    ("overrides", "stored_keys"),
    [
        (["env=gymnasium", f"env.id={MATCHING_PENNIES_ID}", "env.teams=one"], []),
        (["env=pettingzoo", "env.id=mpe2.simple_tag_v4", "env.teams=null"], ["teams"]),
        (["env=pettingzoo", "env.id=classic/rps-v2", "env.teams=[player_0,player_1]"], ["teams"]),
    ],
)
def test_a_config_without_newer_keys_evaluates_and_resumes_with_legacy_behaviour(
    overrides, stored_keys, marlkit, tmp_path
):
    legacy_overrides = ["env.team_in_state=false", "env.seed_episodes=false"]
    marlkit(
        *overrides,
        *legacy_overrides,
        *SMALL_RUN_OVERRIDES,
        "chunk_length=8",
        "steps=100",
        "hydra.run.dir=run",
    )
    evaluate_argv = ("evaluate", "run", "episodes=12", "--json", "--trust")
    expected = marlkit(*evaluate_argv)

    path = tmp_path / "run" / "config.yaml"
    config = yaml.safe_load(path.read_text())
    for key in {"teams", "team_in_state", "seed_episodes", "max_steps"}.difference(stored_keys):
        del config["env"][key]
    path.write_text(yaml.safe_dump(config))
    assert marlkit(*evaluate_argv) == expected
    marlkit("resume", "run", "steps=200", "--trust")
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["steps"] >= 200


def test_only_untrained_policies_are_tested_statistically(marlkit, run_failing_command):
    env_overrides = ["env=pettingzoo", f"env.id={ENVS_MODULE}:SurvivalEnv"]
    assert "opposed" in run_failing_command("evaluate", "random", *env_overrides, "episodes=100")
    # Training completes too few episodes for the statistical test. Later commands complete enough.
    marlkit(
        *env_overrides,
        *SMALL_RUN_OVERRIDES,
        "episodes=100",
        "chunk_length=4",
        "steps=10",
        "hydra.run.dir=run",
    )
    marlkit("evaluate", "run", "episodes=100", "--trust")
    marlkit("resume", "run", "steps=300", "--trust")
