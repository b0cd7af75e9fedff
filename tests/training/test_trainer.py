import copy
from functools import partial

import pytest
import torch
from torch import nn

from marlkit import (
    Collector,
    Critic,
    Estimate,
    Learner,
    MarlkitError,
    Network,
    Optimiser,
    hidden_layers,
    masked_softmax,
)
from marlkit.runtime import distributed
from marlkit.runtime.precision import use_precision
from marlkit.state import states_equal
from marlkit.training.trainer import Trainer
from marlkit_coma.episodic import EpisodicComa
from marlkit_coma.learner import Coma
from marlkit_exploration.epsilon import EpsilonFloor, EpsilonGreedy
from marlkit_opponents.frozen import Frozen
from marlkit_qlearning.learner import QLearner
from stub_envs import ActionCountEnv, FixedHorizonEnv, make_team


def make_coma(team, learner_class=Coma, **settings):
    network = Network(team, width=8)
    return learner_class(team=team, network=network, exploration=EpsilonFloor(), **settings)


def make_iql(team, **settings):
    return QLearner(team, Network(team, width=8), EpsilonGreedy(), **settings)


def make_trainer(make_learner=make_coma, env=None, overlap=True, opponent=None):
    env = env or ActionCountEnv(num_envs=8, horizon=5)
    learner = make_learner(env.teams[0])
    collector = Collector(env, learner.network, learner.exploration, opponent, chunk_length=4)
    return Trainer(collector, learner, overlap, parallel=False)


@pytest.mark.parametrize("make_learner", [make_coma, make_iql])
def test_a_budget_of_one_rollout_trains(make_learner):
    trainer = make_trainer(make_learner, ActionCountEnv(num_envs=16, horizon=5))
    initial_weights = copy.deepcopy(trainer.learner.network.state_dict())
    trainer.set_budget(64)
    trainer.train_iteration()
    assert trainer.collector.step == 64
    trainer.flush()
    assert not states_equal(initial_weights, trainer.learner.network.state_dict())


@pytest.mark.parametrize(
    ("make_learner", "expected_message"),
    [
        (partial(make_iql, warmup_steps=500), "warmup_steps=500"),
        (partial(make_coma, learner_class=EpisodicComa, batch_steps=501), "batch_steps=501"),
    ],
)
def test_a_budget_that_ends_before_learning_starts_is_rejected(make_learner, expected_message):
    with pytest.raises(MarlkitError, match=expected_message):
        make_trainer(make_learner).set_budget(500)


def test_a_run_without_a_gradient_step_does_not_finish():
    trainer = make_trainer(partial(make_iql, batch_steps=4096))
    trainer.train_iteration()
    with pytest.raises(MarlkitError, match="no gradient step in 32 steps"):
        trainer.flush()


def test_a_flush_does_not_change_how_training_continues():
    uninterrupted_trainer, flushed_trainer, restored_trainer = (
        make_trainer(),
        make_trainer(),
        make_trainer(),
    )
    for _ in range(2):
        uninterrupted_trainer.train_iteration(), flushed_trainer.train_iteration()
    flushed_trainer.flush()
    restored_trainer.load_state_dict(copy.deepcopy(flushed_trainer.state_dict()))
    for _ in range(3):
        uninterrupted_trainer.train_iteration(), restored_trainer.train_iteration()
    assert states_equal(uninterrupted_trainer.state_dict(), restored_trainer.state_dict())


@pytest.mark.parametrize("budget_steps", [60_000, 6_000_000])
def test_default_schedules_scale_with_the_budget(budget_steps):
    trainer = make_trainer(make_iql)
    trainer.set_budget(budget_steps)
    learner = trainer.learner
    epsilons = [
        learner.exploration.get_epsilon(budget_steps * fraction) for fraction in (0, 0.025, 0.05, 1)
    ]
    learning_rates = [
        learner.optimiser.get_learning_rate(budget_steps * fraction) for fraction in (0, 0.5, 1)
    ]
    assert epsilons == pytest.approx([1, 0.6, 0.2, 0.2])
    assert learning_rates == pytest.approx([3e-3, 1.65e-3, 3e-4])
    assert learner.get_batch_steps() == {60_000: 60, 6_000_000: 2048}[budget_steps]


def test_an_extended_run_never_continues_at_learning_rate_zero():
    relative_horizon_trainer, fixed_horizon_trainer = (
        make_trainer(partial(make_coma, decay_to=0, decay_steps=horizon))
        for horizon in ("100%", 1000)
    )
    relative_horizon_trainer.collector.step = fixed_horizon_trainer.collector.step = 1000
    relative_horizon_trainer.set_budget(4000)
    assert relative_horizon_trainer.learner.actor_optimiser.get_learning_rate(
        1000
    ) == pytest.approx(4.5e-3)
    with pytest.raises(MarlkitError, match=r"learner\.decay_steps=4000"):
        fixed_horizon_trainer.set_budget(4000)


def test_without_overlap_every_action_comes_from_the_current_weights():
    max_prob_differences = []

    class RecordingComa(Coma):
        def update(self, rollout, step):
            max_prob_differences.append(
                (self.compute_policy(rollout, step).probs - rollout.probs[:-1]).abs().max()
            )
            return super().update(rollout, step)

    trainer = make_trainer(
        partial(make_coma, learner_class=RecordingComa, learning_rate=0.1), overlap=False
    )
    for _ in range(4):
        trainer.train_iteration()
    assert len(max_prob_differences) == 4 and max(max_prob_differences) < 1e-5


def test_episode_metrics_are_means_over_the_episodes_that_ended():
    trainer = make_trainer(env=FixedHorizonEnv(num_envs=3, horizon=torch.tensor([1, 3, 6])))
    first_result, second_result = trainer.train_iteration(), trainer.train_iteration()
    assert first_result.episode_count == 3 and second_result.episode_count == 4
    assert first_result.episode_metrics == pytest.approx({"return": 5 / 3, "length": 5 / 3})
    assert second_result.episode_metrics == pytest.approx({"return": 11 / 4, "length": 11 / 4})


def test_an_env_failure_leaves_a_state_that_restarts_episodes():
    trainer = make_trainer()
    trainer.train_iteration()
    trainer.collector.env.step = lambda actions: 1 / 0
    with pytest.raises(ZeroDivisionError):
        trainer.train_iteration()
    assert not trainer.is_updating
    assert trainer.state_dict()["collector"] == {"step": 32}


def test_an_opponent_built_for_the_learning_team_is_rejected():
    env = FixedHorizonEnv(teams=2)
    with pytest.raises(MarlkitError, match="built for team=0"):
        make_trainer(env=env, opponent=Frozen(env, "random", team=0))


def test_a_network_built_for_another_team_is_rejected():
    with pytest.raises(MarlkitError, match="network was built for 3 x player"):
        make_trainer(lambda team: make_coma(make_team(agents=3)))


class PlainTorchLearner(Learner):
    def __init__(self, team):
        self.network, self.exploration = Network(team, width=8), EpsilonFloor()
        self.scale = nn.Parameter(torch.ones(()))
        self.optimisers = {"all": torch.optim.SGD([*self.network.parameters(), self.scale], 0.1)}

    def update(self, rollout, step):
        probs = masked_softmax(self.scale * self.network(rollout), rollout.steps.legal)
        probs[..., 0].mean().backward()
        self.optimisers["all"].step()
        return {}


def test_weights_of_a_torch_optimiser_are_averaged_over_processes(monkeypatch):
    trainer = make_trainer(PlainTorchLearner, overlap=False)
    monkeypatch.setattr(Network, "update_normalisation", lambda *arguments: None)
    monkeypatch.setattr(distributed, "get_world_size", lambda: 2)
    monkeypatch.setattr(distributed, "all_gather", lambda value: [value] * 2)
    monkeypatch.setattr(distributed, "all_reduce_max", lambda values: values)
    monkeypatch.setattr(distributed, "all_reduce_sum", lambda values: torch.full_like(values, 6))
    trainer.train_iteration()
    learner = trainer.learner
    assert all((weight == 3).all() for weight in [*learner.network.parameters(), learner.scale])


class LinearHeadCritic(Critic):
    def __init__(self, team, memory_size):
        super().__init__()
        self.encoder = hidden_layers(team.obs_size, 8, ["relu"]).requires_grad_(False)
        self.head, self.memory_head = nn.Linear(8, 1), nn.Linear(memory_size, 1)

    def forward(self, rollout):
        value = self.head(self.encoder(rollout.steps.obs)) + self.memory_head(rollout.memory)
        return Estimate(value[..., 0], value[..., 0])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_critic_with_plain_and_frozen_layers_trains(precision):
    trainer = make_trainer(partial(make_coma, critic=LinearHeadCritic), overlap=False)
    critic = trainer.learner.critic
    initial_critic = copy.deepcopy(critic)
    with use_precision(precision):
        trainer.train_iteration()
    assert states_equal(initial_critic.encoder.state_dict(), critic.encoder.state_dict())
    assert not initial_critic.head.bias.equal(critic.head.bias)


def test_a_module_with_only_frozen_parameters_is_rejected():
    with pytest.raises(MarlkitError, match="requires_grad"):
        Optimiser(nn.Linear(1, 1).requires_grad_(False), "actor", 0.1)


@pytest.mark.parametrize("make_learner", [make_coma, make_iql])
def test_reseeding_equals_building_with_the_seed(make_learner):
    team = make_team()
    learner = make_learner(team)
    learner.reseed(1)
    network = Network(team, width=8, seed=1)
    expected_learner = type(learner)(team, network, learner.exploration, seed=1)
    assert states_equal(learner.state_dict(), expected_learner.state_dict())
    assert not states_equal(network.state_dict(), Network(team, width=8).state_dict())


def test_reseeding_keeps_weights_that_were_seeded_or_loaded():
    team = make_team()
    seeded_network, loaded_network = Network(team, seed=0), Network(team)
    loaded_network.load_state_dict(Network(team, seed=7).state_dict())
    for network in (seeded_network, loaded_network):
        expected_weights = copy.deepcopy(network.state_dict())
        Coma(team, network, EpsilonFloor()).reseed(1)
        assert states_equal(network.state_dict(), expected_weights)


class HalvingComa(Coma):
    """Modifies the network in its constructor, and adds an unseeded layer."""

    saved = (*Coma.saved, "layer")

    def __init__(self, team, network, seed=0):
        for weight in network.parameters():
            weight.data *= 0.5
        super().__init__(team, network, EpsilonFloor(), seed=seed)
        self.layer = nn.Linear(2, 2)


def test_reseeding_applies_a_learners_initialisation_once_and_keeps_loaded_weights():
    team = make_team()
    learner, loaded_learner = HalvingComa(team, Network(team)), HalvingComa(team, Network(team))
    loaded_learner.network.load_state_dict(Network(team, seed=7).state_dict())
    learner.reseed(1), loaded_learner.reseed(1)
    expected_learner = HalvingComa(team, Network(team, seed=1), seed=1)
    assert states_equal(learner.network.state_dict(), expected_learner.network.state_dict())
    assert states_equal(learner.critic.state_dict(), expected_learner.critic.state_dict())
    assert states_equal(loaded_learner.network.state_dict(), Network(team, seed=7).state_dict())


def test_reseeding_rejects_a_network_whose_constructor_takes_no_seed():
    class WideNetwork(Network):
        def __init__(self, team):
            super().__init__(team, width=16)

    team = make_team()
    with pytest.raises(MarlkitError, match="seed=1 cannot initialise WideNetwork"):
        Coma(team, WideNetwork(team), EpsilonFloor()).reseed(1)


def test_teams_given_as_a_class_attribute_have_their_opponents_size():
    class TwoTeamEnv(FixedHorizonEnv):
        teams = (make_team(agents=2), make_team(agents=1))

    assert [team.opponent_obs_size for team in TwoTeamEnv.teams] == [3, 6]
