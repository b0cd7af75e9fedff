import json
import sys

import pytest

from envs.adapter_helpers import (
    ENVS_MODULE,
    FORAGING,
    SPREAD,
    collect_random_steps,
    make_stub_env,
    step_env,
)
from marlkit import MarlkitError, Network, RandomPolicy, evaluate, train
from marlkit.commands.main import dispatch_command
from marlkit.storage import checkpoints
from marlkit.testing import check_env
from marlkit_coma.learner import Coma
from marlkit_envs.foraging import Foraging
from marlkit_envs.python_envs import Gymnasium, PettingZoo
from marlkit_envs.spread import Spread
from marlkit_envs.vmas_env import Vmas
from marlkit_exploration.epsilon import EpsilonFloor


def test_remaining_agents_keep_their_slots_and_actions_when_an_agent_leaves():
    env, view = make_stub_env(leaving_agent="b")
    step_env(env, 1, 2, 3)
    assert view.active.tolist() == [[True, False, True]]
    assert view.reward.tolist() == [[1, 2, 3]]
    assert not view.last.item()
    step_env(env, 4, 5, 6)
    assert view.obs.tolist() == [[[2, 4], [0, 0], [2, 6]]]
    assert view.reward.tolist() == [[4, 0, 6]]
    step_env(env, 0, 0, 0)
    step_env(env, 0, 0, 0)
    assert view.first.item()
    assert view.active.all()
    assert view.legal.all()


@pytest.mark.parametrize("end_condition", ["termination", "truncation", "an empty list alone"])
def test_the_last_reward_and_observation_are_kept_when_the_agent_list_is_emptied(end_condition):
    env, view = make_stub_env("TerminalRewardEnv", ending=end_condition)
    for _ in range(3):
        step_env(env, 1, 2, 3)
    assert view.last.item()
    assert view.terminated.item() == (end_condition != "truncation")
    assert view.active.all() == (end_condition == "truncation")
    assert view.obs.tolist() == [[[3, 1], [3, 2], [3, 3]]]
    mean_statistics = evaluate(env, [RandomPolicy()], episodes=3).means()
    assert (
        mean_statistics["return"],
        mean_statistics["team_return"],
        mean_statistics["length"],
    ) == (1, 3, 3)


@pytest.mark.parametrize(
    ("adapter_class", "env_id", "kwargs", "message"),
    [
        (PettingZoo, "no_such_module", {}, "No module named 'no_such_module'"),
        (PettingZoo, ENVS_MODULE, {}, "must have a parallel_env"),
        (PettingZoo, f"{SPREAD}:env", {}, "turn-based"),
        (PettingZoo, "classic/chess-v6", {}, "turn-based"),
        (PettingZoo, "sisl/pursuit-v1", {}, "Available version"),
        (PettingZoo, SPREAD, {"agents": 2}, "'agents'"),
        (Gymnasium, "lbforaging:Foraging-v9", {}, "Foraging"),
        (Vmas, "futbol", {}, "futbol.py scenario not found"),
        (Vmas, "balance", {"agents": 2}, "'agents'"),
    ],
)
def test_an_unsupported_env_is_refused_with_the_cause(adapter_class, env_id, kwargs, message):
    with pytest.raises(MarlkitError, match=message):
        adapter_class(num_envs=1, id=env_id, kwargs=kwargs)


@pytest.mark.parametrize("adapter_class", [PettingZoo, Gymnasium, Vmas])
def test_a_missing_package_gives_its_install_command(adapter_class, monkeypatch):
    package_name = adapter_class.__name__.lower()
    monkeypatch.setitem(sys.modules, package_name, None)
    with pytest.raises(MarlkitError, match=f"pip install {package_name}"):
        adapter_class(num_envs=1, id="anything")


@pytest.mark.parametrize(
    ("env_class", "adapter_class", "env_id"),
    [(Spread, PettingZoo, SPREAD), (Foraging, Gymnasium, FORAGING)],
)
def test_a_built_in_task_has_the_team_of_the_reference_env(env_class, adapter_class, env_id):
    [built_in_team], [adapted_team] = (
        env_class(num_envs=1).teams,
        adapter_class(num_envs=1, id=env_id).teams,
    )
    assert (built_in_team.roles, built_in_team.stat_names) == (
        adapted_team.roles,
        adapted_team.stat_names,
    )


def test_a_step_limit_reported_as_a_termination_becomes_a_truncation():
    env = Gymnasium(num_envs=1, id=FORAGING)
    [view] = env.observe()
    for _ in range(50):
        step_env(env, 0, 0)
    assert view.last.item()
    assert not view.terminated.item()


def test_heterogeneous_spaces_train_and_every_action_is_in_its_agents_space(tmp_path):
    # `HeterogeneousEnv.step` asserts that each action is in its agent's space.
    env = PettingZoo(num_envs=8, id=f"{ENVS_MODULE}:HeterogeneousEnv")
    [team] = env.teams
    learner = Coma(team, Network(team, cell=None, width=16), EpsilonFloor(), learning_rate=0.02)
    summary = train(env, learner, folder=tmp_path, steps=2000, chunk_length=16, threads=1)
    # The optimal return is 3 times the highest action. A random policy gets half the optimum.
    assert 4.5 < summary["evaluation"]["return/a"] <= 6
    assert 9 < summary["evaluation"]["return/b"] <= 12


@pytest.mark.parametrize(
    ("env_class", "reference_overrides"),
    [
        (Spread, ["env=pettingzoo", f"env.id={SPREAD}"]),
        (Foraging, ["env=gymnasium", f"env.id={FORAGING}"]),
    ],
)
def test_a_network_for_a_built_in_task_is_evaluated_in_the_reference_env(
    env_class, reference_overrides, tmp_path, capsys
):
    checkpoints.write_checkpoint(
        tmp_path / "team.pt", Network(env_class(num_envs=1).teams[0]), step=0
    )
    dispatch_command(
        ["evaluate", str(tmp_path / "team.pt"), *reference_overrides, "episodes=4", "--json"]
    )
    result = json.loads(capsys.readouterr().out)
    assert result["episodes"] == 4
    assert result["length"] == env_class(num_envs=1).max_steps


@pytest.mark.parametrize(
    ("env_id", "agent_count"),
    [("sisl/pursuit-v6", 8), ("mpe/simple_spread-v4", 3), ("mpe2:mpe/simple_spread", 3)],
)
def test_a_pettingzoo_registry_id_is_loaded(env_id, agent_count):
    assert PettingZoo(num_envs=1, id=env_id).teams[0].num_agents == agent_count


def test_max_steps_truncates_an_endless_episode():
    env = PettingZoo(num_envs=1, id=f"{ENVS_MODULE}:StubEnv", kwargs={"length": None}, max_steps=4)
    steps = collect_random_steps(env, 10)
    assert steps.last.flatten().tolist() == ([False] * 4 + [True]) * 2
    assert steps.active.all()
    assert not steps.terminated.any()
    assert steps.obs[4, 0, 0, 0] == env.max_steps == 4


def test_a_termination_on_the_step_of_max_steps_stays_a_termination():
    steps = collect_random_steps(
        PettingZoo(num_envs=1, id=f"{ENVS_MODULE}:StubEnv", max_steps=3), 4
    )
    assert steps.terminated.flatten().tolist() == [False] * 3 + [True]


@pytest.mark.parametrize("step_limit", [20, 70])
def test_max_episode_steps_sets_the_limit_of_an_env_with_a_built_in_limit(step_limit):
    env = Gymnasium(num_envs=1, id=FORAGING, kwargs={"max_episode_steps": step_limit})
    [view] = env.observe()
    for _ in range(step_limit):
        assert not view.last.item()
        step_env(env, 0, 0)
    assert view.last.item()
    assert not view.terminated.item()


def test_a_gymnasium_episode_ends_once_each_agent_is_terminated_or_truncated():
    steps = collect_random_steps(Gymnasium(num_envs=1, id=f"{ENVS_MODULE}:StaggeredEndingsEnv"), 5)
    assert steps.last.flatten().tolist() == [False, False, False, True, False]
    assert steps.active[:, 0, 0].tolist() == [True, False, False, False, True]
    assert steps.active[:, 0, 1].all()
    assert not steps.terminated.any()
    assert steps.legal[0, 0].tolist() == [[True, True], [False, True]]


@pytest.mark.parametrize(("env_id", "obs_size"), [("CartPole-v1", 4), ("Blackjack-v1", 45)])
def test_a_single_agent_gymnasium_env_is_a_team_of_one(env_id, obs_size):
    [team] = Gymnasium(num_envs=1, id=env_id).teams
    assert (team.num_agents, team.obs_size, team.num_actions) == (1, obs_size, 2)
    check_env(lambda num_envs: Gymnasium(num_envs=num_envs, id=env_id))
