"""Custom encoders and subclasses, through training and every checkpoint loading path."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
import yaml
from torch import nn

from marlkit import Collector, MarlkitError, Network, load_network, load_policy, train, trust_all
from marlkit.commands.building import build_component, build_learner
from marlkit.commands.configs import compose_config
from marlkit.runtime.precision import use_precision
from marlkit.state import states_equal
from marlkit.storage import checkpoints
from marlkit.testing import CueGame
from marlkit.testing.cue_game import SoftmaxExploration
from marlkit.training.trainer import Trainer
from marlkit_ppo.learner import Ppo
from runs import FIXED_SCHEDULES, MATRIX, SELF_PLAY, SOCCER
from stub_envs import make_rollout, make_team
from stub_networks import (
    ElmanNetwork,
    NegatedNetwork,
    RegularisedEncoder,
    ResidualNetwork,
)

SEQUENTIAL_ENCODER_CONFIG = {
    "_target_": "torch.nn.Sequential",
    "_args_": [
        {"_target_": "torch.nn.LazyLinear", "out_features": 4},
        {"_target_": "torch.nn.GELU"},
    ],
}
NETWORK_OVERRIDES = {
    "encoder": ["+network.encoder={_target_:stub_networks.RegularisedEncoder}"],
    "sequential": [
        "+network.encoder=" + json.dumps(SEQUENTIAL_ENCODER_CONFIG).replace('"', ""),
        "network.shared=false",
    ],
    "negated": ["network._target_=stub_networks.NegatedNetwork"],
    "residual": [
        "network._target_=stub_networks.ResidualNetwork",
        "+network.activation={_target_:torch.nn.Tanh}",
    ],
    "elman": ["network._target_=stub_networks.ElmanNetwork"],
    "factory": ["network._target_=stub_networks.build_tanh_network"],
}
NETWORK_CONSTRUCTORS = {
    "class": partial(Network, encoder=RegularisedEncoder),
    "partial": partial(Network, encoder=partial(RegularisedEncoder, features=3), shared=False),
    "mapping": partial(Network, encoder={"_target_": "stub_networks.RegularisedEncoder"}),
    "sequential": partial(Network, encoder=SEQUENTIAL_ENCODER_CONFIG, shared=False),
    "negated": NegatedNetwork,
    "residual": partial(ResidualNetwork, gain=3.0),
    "elman": ElmanNetwork,
}
LEARNER_NAMES = sorted(
    path.stem for path in (Path(__file__).parents[2] / "conf/learner").glob("*.yaml")
)


@torch.no_grad()
def compute_scores(network):
    return network.eval()(make_rollout(network.team, memory_size=network.memory_size))


def save_network(network, directory):
    checkpoints.write_checkpoint(directory / "policy.pt", network, step=0)
    return directory / "policy.pt"


@pytest.fixture
def saved_networks(monkeypatch):
    """The `Network` instances serialised by `to_plain`, in call order."""
    networks, to_plain = [], Network.to_plain
    monkeypatch.setattr(Network, "to_plain", lambda self: networks.append(self) or to_plain(self))
    return networks


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("learner_name", LEARNER_NAMES)
def test_every_learner_trains_all_but_the_frozen_parameters(learner_name, precision):
    overrides = ["network.width=8", *NETWORK_OVERRIDES["encoder"], *NETWORK_OVERRIDES["residual"]]
    config = compose_config([f"learner={learner_name}", *overrides])
    learner_overrides = {"warmup_steps": 0, "batch_steps": 32, "replay_megabytes": 2, "epochs": 1}
    config.learner.update(
        {key: value for key, value in learner_overrides.items() if key in config.learner}
    )
    env = CueGame(8)
    learner = build_learner(config, env, seed=0)
    initial_weights = {key: weight.clone() for key, weight in learner.network.named_parameters()}
    with use_precision(precision):
        collector = Collector(env, learner.network, learner.exploration)
        trainer = Trainer(collector, learner, overlap=False, parallel=False)
        for _ in range(3):
            trainer.train_iteration()
    for key, weight in learner.network.named_parameters():
        is_trainable = weight.requires_grad and not key.endswith("unused")
        assert torch.equal(weight, initial_weights[key]) != is_trainable, key


@pytest.mark.parametrize("network_name", ["encoder", "negated", "elman", "factory"])
def test_a_run_reloads_and_resumes_as_the_network_that_trained(
    marlkit, saved_networks, network_name
):
    base_overrides = [*MATRIX, *FIXED_SCHEDULES, *NETWORK_OVERRIDES[network_name], "precision=bf16"]
    marlkit(*base_overrides, "steps=300", "hydra.run.dir=uninterrupted")
    trained_network = saved_networks[-1]
    assert torch.equal(
        compute_scores(load_network("uninterrupted")), compute_scores(trained_network)
    )
    marlkit(*base_overrides, "steps=150", "hydra.run.dir=resumed")
    marlkit("resume", "resumed", "steps=300")
    assert states_equal(load_network("resumed").state_dict(), trained_network.state_dict())


def test_every_command_runs_the_custom_network(marlkit, monkeypatch, saved_networks):
    overrides = [*NETWORK_OVERRIDES["sequential"], *NETWORK_OVERRIDES["residual"]]
    overrides.append("network.normalise_observations=false")  # `init=` would update the statistics
    marlkit(*SELF_PLAY, *overrides, "steps=400", "hydra.run.dir=run")
    expected_scores = compute_scores(saved_networks[-1])
    acting_networks, call_step = set(), Network.call_step
    monkeypatch.setattr(
        Network,
        "call_step",
        lambda self, *args: acting_networks.add(self) or call_step(self, *args),
    )
    opponent_overrides = ["opponent=frozen", "opponent.policy=run", *FIXED_SCHEDULES]
    for argv in [
        ["evaluate", "run", "episodes=2", "env.max_steps=3"],
        ["tournament", "run", "random", "episodes=2", "env.max_steps=3"],
        ["watch", "run", "steps=2", "--credit"],
        [*SOCCER, *opponent_overrides, "steps=100", "hydra.run.dir=second_run"],
        ["resume", "second_run", "steps=300"],  # loads the run's pinned opponent copy
    ]:
        acting_networks.clear()
        marlkit(*argv)
        actual_scores = [
            compute_scores(network) for network in acting_networks if network.is_custom
        ]
        assert actual_scores, argv
        assert all(torch.equal(scores, expected_scores) for scores in actual_scores), argv
    marlkit(*SOCCER, *overrides, "init=run", "steps=100", "learner.learning_rate=1e-9")
    torch.testing.assert_close(
        compute_scores(saved_networks[-1]), expected_scores, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("network_name", NETWORK_CONSTRUCTORS)
def test_a_network_built_in_python_round_trips_through_checkpoints(tmp_path, network_name):
    network = loaded_network = NETWORK_CONSTRUCTORS[network_name](make_team(), width=8, seed=3)
    for _ in range(2):
        loaded_network = load_policy(save_network(loaded_network, tmp_path)).policy.network
        assert torch.equal(compute_scores(loaded_network), compute_scores(network))


def test_the_seed_of_train_determines_a_subclass_layers(tmp_path):
    def train_network(seed, run_name):
        env = CueGame(8)
        network = ResidualNetwork(env.teams[0], width=8)
        critic = partial(build_component, compose_config(["learner=mappo"]), "critic")
        learner = Ppo(env.teams[0], network, SoftmaxExploration(), critic)
        train(env, learner, folder=tmp_path / run_name, seed=seed, steps=100, episodes=2, threads=1)
        return network.skip.weight

    weights, same_seed_weights, other_seed_weights = map(
        train_network, (1, 1, 2), "abc", strict=True
    )
    assert torch.equal(weights, same_seed_weights)
    assert (weights - other_seed_weights).abs().max() > 0.2  # exceeds the change due to training


def build_local_subclass(team):
    class LocalNetwork(NegatedNetwork):
        pass

    return LocalNetwork(team)


@pytest.mark.parametrize(
    ("constructor", "expected_message"),
    [
        (partial(Network, encoder=nn.Linear(3, 4)), "argument of type Linear"),
        (partial(Network, encoder=lambda obs_size: nn.Linear(obs_size, 4)), "<lambda> is not"),
        (build_local_subclass, "LocalNetwork is not defined at module level"),
        (type("Network", (NegatedNetwork,), {"__module__": __name__}), "Network is not defined"),
    ],
)
def test_a_network_without_a_recipe_needs_its_constructor(tmp_path, constructor, expected_message):
    network = constructor(make_team())
    path = save_network(network, tmp_path)
    with pytest.raises(MarlkitError, match=f"{expected_message}.*network=CONSTRUCTOR"):
        load_policy(path)
    loaded_network = load_policy(path, network=constructor).policy.network
    assert torch.equal(compute_scores(loaded_network), compute_scores(network))


@pytest.fixture
def standalone_module(tmp_path, monkeypatch):
    """The path of an importable copy of `stub_networks`, named `my_networks`."""
    path = Path(shutil.copy(sys.modules["stub_networks"].__file__, tmp_path / "my_networks.py"))
    monkeypatch.syspath_prepend(tmp_path)
    yield path
    sys.modules.pop("my_networks", None)


@pytest.mark.parametrize("network_name", ["encoder", "negated"])
def test_another_users_network_is_imported_only_with_trust(
    marlkit, run_failing_command, switch_user, standalone_module, network_name
):
    overrides = [
        override.replace("stub_networks", "my_networks")
        for override in NETWORK_OVERRIDES[network_name]
    ]
    marlkit(*SOCCER, *overrides, "steps=100", "hydra.run.dir=run")
    del sys.modules["my_networks"]
    switch_user()
    for argv in [
        ["evaluate", "run"],
        ["watch", "run"],
        ["tournament", "run", "random"],
        ["resume", "run", "steps=300"],
        [*SOCCER, "init=run"],
        [*SOCCER, "opponent=frozen", "opponent.policy=run"],
    ]:
        assert "--trust" in run_failing_command(*argv)
    with pytest.raises(MarlkitError, match="my_networks"):
        load_policy("run")
    assert "my_networks" not in sys.modules

    standalone_module.unlink()
    assert "No module named 'my_networks'" in run_failing_command("evaluate", "run", "--trust")


def test_a_format_1_checkpoint_takes_its_subclass_from_the_runs_config(tmp_path):
    network = NegatedNetwork(make_team(), width=8)
    serialised_network = network.to_plain()
    del serialised_network["recipe"], serialised_network["settings"]["normalise_observations"]
    path = tmp_path / checkpoints.DIRECTORY / checkpoints.BEST
    path.parent.mkdir()
    torch.save({"format": 1, "step": 0, "network": serialised_network}, path)
    network_config = {"_target_": "stub_networks.NegatedNetwork", **serialised_network["settings"]}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"network": network_config}))
    with pytest.raises(MarlkitError, match="--trust"):
        load_network(path)
    with trust_all():
        assert torch.equal(compute_scores(load_network(path)), compute_scores(network))
