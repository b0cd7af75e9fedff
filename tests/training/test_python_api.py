import copy
import re
import shutil
from functools import partial
from pathlib import Path

import hydra
import numpy as np
import pytest
import torch

import marlkit
from marlkit import MarlkitError, Network, load_policy, train
from marlkit.state import states_equal
from marlkit.storage import checkpoints
from marlkit.storage.metrics_csv import read_metrics
from marlkit_coma.critics import Counterfactual
from marlkit_coma.learner import Coma
from marlkit_exploration.epsilon import EpsilonFloor, EpsilonGreedy
from marlkit_opponents.frozen import Frozen
from marlkit_qlearning.learner import QLearner
from stub_envs import FixedHorizonEnv, make_rollout, make_team
from training.small_runs import TriggerEnv, make_learner, read_weights, train_small_run


def test_the_documented_example_runs(tmp_path, monkeypatch):
    page_text = (Path(__file__).parents[2] / "docs/running.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page_text, re.DOTALL)[1], namespace)
    assert namespace["summary"]["steps"] >= 20_000
    assert namespace["view"].legal.gather(-1, namespace["actions"][..., None]).all()


def test_a_loaded_policy_keeps_its_own_memory_and_previous_action(tmp_path):
    team = make_team()
    network = Network(team, width=8)
    network.greedy = True
    generator = torch.Generator().manual_seed(0)
    for weight in network.parameters():
        weight.data.normal_(generator=generator)
    checkpoints.write_checkpoint(tmp_path / "policy.pt", network, step=0)
    loaded_policy = load_policy(tmp_path / "policy.pt")
    rollout = make_rollout(team, length=20, envs=1, memory_size=network.memory_size)

    actions = torch.stack([loaded_policy.act(obs[0].numpy()) for obs in rollout.steps.obs])
    rollout.previous_action[1:, 0] = actions[:-1]
    assert torch.equal(actions, network(rollout).argmax(-1)[:, 0])
    assert torch.equal(loaded_policy.act(rollout.steps.obs[0, 0], first=True), actions[0])
    assert loaded_policy.act(np.ones((2, 3)), legal=[[0, 0, 1], [0, 1, 0]]).tolist() == [2, 1]
    with pytest.raises(MarlkitError, match=r"\(2, 3\), not \(5,\)"):
        loaded_policy.act(np.ones(5))


def train_initial_weights(directory, learner, seed):
    train_small_run(directory, learner=learner, seed=seed, steps=32)
    return read_weights(checkpoints.list_checkpoints(directory)[-1])


def test_the_run_seed_initialises_weights_that_have_no_explicit_seed(tmp_path):
    actual_weights = train_initial_weights(tmp_path, make_learner(), seed=1)
    assert states_equal(actual_weights, make_learner(seed=1).network.state_dict())
    assert not states_equal(actual_weights, make_learner().network.state_dict())


@pytest.mark.parametrize("weight_source", ["seeded", "edited", "loaded"])
def test_the_run_seed_preserves_seeded_edited_or_loaded_weights(tmp_path, weight_source):
    learner = make_learner(seed=0) if weight_source == "seeded" else make_learner()
    if weight_source == "edited":
        next(learner.network.parameters()).data.mul_(2)
    elif weight_source == "loaded":
        learner.network.load_state_dict(make_learner(seed=5).network.state_dict())
    expected_weights = copy.deepcopy(learner.network.state_dict())
    assert states_equal(train_initial_weights(tmp_path, learner, seed=1), expected_weights)


def test_an_opponent_built_for_the_learning_team_is_rejected(tmp_path):
    env = FixedHorizonEnv(teams=2)
    with pytest.raises(MarlkitError, match="built for team=1"):
        train(env, make_learner(), Frozen(env, "random"), team=1, steps=64, folder=tmp_path)
    assert not list(tmp_path.iterdir())


def test_env_metrics_are_logged(tmp_path, monkeypatch):
    monkeypatch.setattr(TriggerEnv, "pop_metrics", lambda self: {"scene/goals": 3.0})
    train_small_run(tmp_path, steps=32)
    assert read_metrics(tmp_path / "metrics.csv")[-1]["scene/goals"] == 3


def test_make_learner_has_the_command_lines_settings_inside_another_hydra_application():
    with hydra.initialize(version_base="1.3"):
        learner = marlkit.make_learner(FixedHorizonEnv(), "learner=mappo", "network.width=8")
        assert hydra.compose(overrides=["+key=1"]) == {"key": 1}
    assert type(learner.critic).__name__ == "RecurrentV"
    assert learner.network.settings["width"] == 8
    assert learner.actor_optimiser.bases  # SOAP


@pytest.mark.parametrize(
    ("override", "message"),
    [("learner=comma", "learner/comma"), ("learner.gama=1", "gama"), ("team=1", "1 team")],
)
def test_make_learner_names_an_invalid_override(override, message):
    with pytest.raises(MarlkitError, match=message):
        marlkit.make_learner(FixedHorizonEnv(), override)


def test_the_runs_seed_initialises_a_configured_learner_unless_it_has_one():
    default, seeded, expected = (
        marlkit.make_learner(FixedHorizonEnv(), f"seed={seed}") for seed in (0, 2, 1)
    )
    seeded_state = copy.deepcopy(seeded.state_dict())
    default.reseed(1)
    seeded.reseed(1)
    assert states_equal(default.state_dict(), expected.state_dict())
    assert states_equal(seeded.state_dict(), seeded_state)


@pytest.mark.parametrize("learner_class", [Coma, QLearner])
def test_a_run_saved_without_normalisation_resumes_without_it(tmp_path, learner_class):
    def train_run(directory, steps, settings=None):
        """With `settings`, as in format 1. Without them, every normaliser is on."""
        env = FixedHorizonEnv()
        team, is_coma = env.teams[0], learner_class is Coma
        network = Network(team, width=8, normalise_observations=settings is None)
        exploration = (EpsilonFloor if is_coma else EpsilonGreedy)("constant", 0.1)
        learner = learner_class(team, network, exploration, decay_steps=None, **settings or {})
        is_resumed = directory.exists()
        train(env, learner, folder=directory, resume=is_resumed, steps=steps, episodes=2)
        return learner.state_dict()

    raw_settings = {"normalise_values": False}
    if learner_class is Coma:
        raw_settings["critic"] = partial(Counterfactual, normalise_inputs=False)
    train_run(tmp_path / "first", 200, raw_settings)
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    expected_state = train_run(tmp_path / "first", 400, raw_settings)
    assert states_equal(train_run(tmp_path / "second", 400), expected_state)
