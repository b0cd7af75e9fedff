"""`opponent=co_train` on the command line, and the commands that use either team."""

import json
import shutil

import pytest
from omegaconf import OmegaConf

from marlkit import load_network
from marlkit.commands import matches
from marlkit.commands.co_training import expand_opponent_config
from marlkit.commands.configs import compose_config
from marlkit.commands.runs import train_run
from marlkit.state import states_equal
from marlkit.storage import checkpoints
from marlkit.storage.run_directory import read_summary
from runs import MINIMAL_RUN

SMALL_RUN = ["num_envs=4", "chunk_length=4", "network.width=8", "steps=16", *MINIMAL_RUN]
SOCCER = ["env=strikers_vs_goalie", "env.max_steps=3", *SMALL_RUN]
CO_TRAINING = [*SOCCER, "opponent=co_train"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Strikers trained by MAPPO, and a goalie trained by COMA with another network."""
    directory = tmp_path_factory.mktemp("run")
    overrides = "opponent.overrides=learner=coma critic=counterfactual network.width=4"
    config = compose_config([*CO_TRAINING, "learner=mappo", overrides, "clip=true"])
    train_run(directory, expand_opponent_config(config), {})
    return directory


def expand_config(*overrides):
    config = expand_opponent_config(compose_config(["opponent=co_train", *overrides]))
    return OmegaConf.to_container(config)


def read_weights(path, team_index):
    return checkpoints.read_network(path, team_index)["weights"]


def test_the_opponent_has_the_runs_settings_apart_from_its_overrides():
    config = expand_config(
        "learner.gamma=0.5",
        "exploration.end=${learner.gamma}",
        "opponent.overrides='learner.gamma=0.25 network.layers=[relu, tanh]'",
    )
    opponent = config["opponent"]
    assert opponent["critic"] == config["critic"]
    assert opponent["learner"] == config["learner"] | {"gamma": 0.25} != config["learner"]
    assert opponent["network"] == config["network"] | {"layers": ["relu", "tanh"]}
    assert opponent["exploration"]["end"] == 0.25


def test_another_learner_brings_its_own_defaults_and_keeps_the_network():
    config = expand_config("network=gru", "learner.gamma=0.5", "opponent.overrides=learner=qmix")
    opponent, qmix_config = config["opponent"], compose_config(["learner=qmix"])
    assert "critic" not in opponent and opponent["network"]["cell"] == "gru"
    assert opponent["learner"] == qmix_config.learner
    assert opponent["exploration"] == qmix_config.exploration


def test_each_team_is_evaluated_against_the_other_unless_overridden(marlkit, run):
    assert (run / "clip.gif").exists()
    config = matches.load_match_config(str(run), ["team=1"])
    with matches.open_env(config, 1) as env:
        policies, _ = matches.open_policies(str(run), config, env)
    for team, policy in enumerate(policies):
        assert states_equal(policy.network.state_dict(), read_weights(run, team))
    output = marlkit(
        "evaluate", run / "checkpoints/best.pt", "team=1", "opponent=random", "episodes=2"
    )
    assert "against random" in output


def test_credit_comes_from_the_watched_teams_critic(marlkit, run_failing_command, run):
    arguments = "watch", run, "steps=2", "--credit"
    assert "against its co-trained opponent" in marlkit(*arguments, "team=1")
    marlkit(*arguments, "--lookahead=0", "team=1")
    assert "credit" in run_failing_command(*arguments, "--lookahead=0")  # MAPPO's critic has no Q


def test_either_team_is_a_frozen_opponent(marlkit, run, tmp_path):
    marlkit(*SOCCER, "opponent=frozen", f"opponent.policy={run}", "hydra.run.dir=new")
    (pinned_path,) = tmp_path.glob("new/checkpoints/opponent/*/policy.pt")
    assert states_equal(load_network(pinned_path).state_dict(), read_weights(run, 1))


def test_init_loads_both_teams_and_the_new_run_resumes(marlkit, run, tmp_path):
    source_run = shutil.copytree(run, tmp_path / "source")
    argv = [
        "-m",
        *CO_TRAINING,
        "team=1",
        "init=source",
        "hydra.sweep.dir=.",
        "hydra.sweep.subdir=new",
    ]
    marlkit(*argv)
    initial_checkpoint = checkpoints.list_checkpoints(tmp_path / "new")[-1]
    for team in (0, 1):
        assert states_equal(read_weights(initial_checkpoint, team), read_weights(run, team))
    assert load_network(tmp_path / "new").team.roles[0].name == "goalie"
    assert "has already finished" in marlkit(*argv)
    shutil.rmtree(source_run)
    marlkit("resume", "new", "steps=32", "opponent.learner.decay_steps=99")
    assert OmegaConf.load(tmp_path / "new/config.yaml").opponent.learner.decay_steps == 99


def test_each_team_is_exported_and_rated_separately(marlkit, run, tmp_path, switch_user):
    switch_user()  # built-in components need no trust
    marlkit("export", run, "--team", "1", "--out", "models")
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["goalie.onnx"]
    output = marlkit("tournament", run, "models/goalie.onnx", "episodes=2", "--by-team", "--json")
    strikers, goalies = f"{run} (team 0)", {f"{run} (team 1)", "models/goalie.onnx (team 1)"}
    pairs = {(pair["policy"], pair["against"]) for pair in json.loads(output)["pairs"]}
    assert pairs == {
        pair for goalie in goalies for pair in ((strikers, goalie), (goalie, strikers))
    }


def test_simple_tag_is_co_trained(marlkit, tmp_path):
    env_overrides = ["env=pettingzoo", "env.id=mpe2.simple_tag_v4", "env.teams=[adversary,agent]"]
    env_overrides += ["env.max_steps=2", "opponent=co_train", "opponent.overrides=network=mlp"]
    marlkit(*env_overrides, *SMALL_RUN, "hydra.run.dir=run")
    assert read_summary(tmp_path / "run")["opponent_evaluation"]["length"] == 2
    network = load_network(tmp_path / "run", team_index=1)
    assert (network.team.num_agents, network.memory_size) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["opponent.overrides=seed=1"], "opponent.overrides has 'seed=1'"),
        (["opponent.overrides=learner.gama=1"], "no setting 'learner.gama'"),
        (["opponent.overrides=learner=comma"], "no learner 'comma'"),
        (["opponent.overrides=learner.gamma=2"], "co-trained opponent: "),
        (["+opponent.learner.gamma=1"], "through opponent.overrides"),
        (["env=matrix"], "no opponent to co-train"),
        (["evaluate", "random"], "random is not one"),
    ],
)
def test_invalid_input_is_reported(run_failing_command, tmp_path, arguments, expected_message):
    assert expected_message in run_failing_command(*arguments, "opponent=co_train", "num_envs=4")
    assert not list(tmp_path.glob("runs/*"))
