"""Acting and training with continuous, hybrid and per-branch actions."""

import json
import math
from functools import partial

import pytest
import torch
from torch import nn

from marlkit import (
    NO_ACTION,
    ActionDistribution,
    Collector,
    ContinuousActions,
    Critic,
    Estimate,
    MarlkitError,
    Network,
    Role,
    Rollout,
    TeamSpec,
    encode_actions,
    encode_previous_actions,
    load_network,
    load_policy,
)
from marlkit.state import states_equal
from marlkit.testing import (
    ContractError,
    CueGame,
    check_critic,
    check_env,
    check_learner,
    check_network,
)
from marlkit.testing.cue_game import SoftmaxExploration
from marlkit_coma.critics import IndependentV
from marlkit_coma.poca import Poca
from marlkit_coma.recurrent_critics import RecurrentV
from marlkit_ppo.learner import Ppo
from runs import LEARNERS, MATRIX, get_stub_env_overrides, read_trainer_state
from stub_envs import make_rollout


class ZeroCritic(Critic):
    def __init__(self, team, memory_size):
        super().__init__()
        self.value = nn.Parameter(torch.zeros(()))

    def forward(self, rollout):
        value = self.value.expand(rollout.steps.active.shape)
        return Estimate(value, value)


def get_game_overrides(actions):
    return [*MATRIX, *get_stub_env_overrides("TwoTeamCueGame"), f"+env.actions={actions}"]


@pytest.mark.parametrize(
    ("actions", "shared"), [("continuous", False), ("hybrid_per_branch", True)]
)
def test_the_cue_game_and_the_network_satisfy_their_contracts(actions, shared):
    check_env(partial(CueGame, actions=actions))
    check_network(partial(Network, width=8, shared=shared), actions=actions)


def test_check_env_reports_a_branch_without_a_legal_action():
    class MaskedBranchGame(CueGame):
        def step(self, actions):
            super().step(actions)
            self.observe()[0].legal[..., 3:] = False

    with pytest.raises(ContractError, match="no legal action in a branch"):
        check_env(partial(MaskedBranchGame, actions="per_branch"))


def test_a_baseline_excludes_every_part_of_the_agents_own_action():
    check_critic(partial(Poca, width=8, cell=None), actions="hybrid_per_branch")


@pytest.mark.parametrize(
    ("actions", "critic", "reused_rollouts"),
    [("per_branch", RecurrentV, 0), ("continuous", IndependentV, 1), ("hybrid", Poca, 0)],
)
def test_ppo_learns_the_cue_game(actions, critic, reused_rollouts):
    settings = {"gamma": 0.3, "rewards": "own", "learning_rate": 0.02, "minibatches": 1}
    settings["reused_rollouts"] = reused_rollouts
    check_learner(partial(Ppo, critic=partial(critic, width=16), **settings), actions=actions)


def test_the_gaussian_actor_loss_matches_the_reference_value():
    team = TeamSpec((Role("a", (1,), (), 1),))
    network = Network(team, cell=None, width=4, initial_std=0.25)
    nn.init.zeros_(network.towers[0].head.weight)  # the policy is N(0, 0.25)
    settings = {"entropy_weight": 0.1, "normalise_advantages": False}
    ppo = Ppo(team, network, SoftmaxExploration(), ZeroCritic, clip=0.2, **settings)
    # The behaviour policies are N(0, 0.5) and N(0.25, 0.25), so the ratios are 2 and exp(-1.5).
    fields = torch.tensor([[0, 0], [0, 0.5], [0, 0.25], [0.5, 0.25]])
    continuous = ContinuousActions(*fields.view(4, 1, 2, 1, 1).expand(4, 2, 2, 1, 1))
    rollout = make_rollout(team, length=1)._replace(continuous=continuous)
    advantage = torch.tensor([1.0, 3]).view(1, 2, 1)
    metrics = ppo.update_actor(rollout, ppo.compute_policy(rollout, 0), advantage, 0)
    entropy = 0.5 * math.log(math.tau * math.e * 0.25**2)
    expected_loss = -(1.2 + 3 * math.exp(-1.5)) / 2 - 0.1 * entropy
    assert float(metrics["entropy"]) == pytest.approx(entropy, abs=1e-6)
    assert float(metrics["actor_loss"]) == pytest.approx(expected_loss)


class RecordingCueGame(CueGame):
    def step(self, actions):
        self.received_actions = [*getattr(self, "received_actions", []), actions[0].clone()]
        super().step(actions)


@pytest.mark.parametrize("actions", ["continuous", "hybrid_per_branch"])
def test_a_rollout_holds_the_raw_sample_and_the_env_receives_it_clamped(actions):
    env = RecordingCueGame(8, actions=actions)
    [team] = env.teams
    network = Network(team, width=8, initial_std=0.9)
    nn.init.normal_(network.towers[0].head.weight, generator=torch.Generator().manual_seed(0))
    collector = Collector(env, network, SoftmaxExploration(), chunk_length=8)
    collector.collect()
    rollout = collector.generate_rollout(resample=True)
    continuous, first = rollout.continuous, rollout.steps.first

    assert continuous.action.abs().max() > 1
    expected = team.join_action(rollout.action, continuous.action.clamp(-1, 1))
    assert torch.equal(torch.stack(env.received_actions[-8:]), expected[:-1])
    assert first.any()
    assert (rollout.previous_action[first] == NO_ACTION).all()
    assert not continuous.previous_action[first].any()
    assert torch.equal(
        encode_previous_actions(team, rollout)[1:][~first[1:]],
        encode_actions(team, rollout)[:-1][~first[1:]],
    )
    torch.testing.assert_close(
        ActionDistribution.from_scores(team, network(rollout), rollout.steps.legal).to_parameters(),
        ActionDistribution.from_rollout(team, rollout).to_parameters(),
    )
    for opponent_obs in (None, rollout.steps.state):
        original = rollout._replace(opponent_obs=opponent_obs)
        assert states_equal(Rollout.from_tensors(original.tensors()), original)


def test_the_continuous_previous_action_is_a_network_input_unless_disabled():
    team = TeamSpec((Role("a", (1,), (), 2),))
    for previous_action in (True, False):
        network = Network(team, cell=None, previous_action=previous_action)
        actions = torch.tensor([[[0.0, 0]], [[0, 1]]])
        scores, _ = network.step(torch.zeros(2, 1, 1), actions, torch.zeros(2, 1, 0))
        assert torch.equal(*scores) != previous_action


def test_a_self_play_run_resumes_exactly_and_can_be_evaluated_watched_and_loaded(marlkit, tmp_path):
    overrides = [
        *LEARNERS["mappo"],
        *get_game_overrides("hybrid_per_branch"),
        *("opponent=self_play", "opponent.snapshot_every=50", "opponent.swap_every=50"),
        *("opponent.current_share=0.25", "critic=recurrent_v", "critic.width=8"),
        *("learner.epochs=1", "learner.minibatches=1", "evaluate_every=1e9"),
    ]
    marlkit(*overrides, "steps=300", "hydra.run.dir=uninterrupted")
    marlkit(*overrides, "steps=150", "hydra.run.dir=run")
    marlkit("resume", "run", "steps=300")
    assert states_equal(*map(read_trainer_state, (tmp_path / "uninterrupted", tmp_path / "run")))

    sampled, deterministic = (
        json.loads(marlkit("evaluate", "run", "episodes=4", "opponent=random", "--json", *flags))
        for flags in ([], ["--deterministic"])
    )
    assert sampled["return"] != deterministic["return"]
    assert "wrote match.gif" in marlkit("watch", "run", "opponent=random", "steps=3")

    network = load_network(tmp_path / "run")
    team, obs = network.team, torch.ones(3, 5)
    action = load_policy(tmp_path / "run", deterministic=True).act(obs)
    memory = torch.zeros(1, 3, network.memory_size)
    [scores], _ = network.step(obs[None], team.make_null_action(1), memory)
    assert action.shape == (3, 4)
    torch.testing.assert_close(action[1, :2], scores[1, 6:8].clamp(-1, 1))
    assert action[1, 2:].tolist() == [scores[1, :2].argmax(), scores[1, 3:6].argmax()]
    assert load_policy(tmp_path / "run").act(obs.expand(2, 3, 5)).shape == (2, 3, 4)


@pytest.mark.parametrize(
    ("overrides", "actions", "message"),
    [
        (["learner=coma"], "continuous", "Coma does not support continuous actions"),
        (["learner=qmix"], "per_branch", "does not support per-branch actions"),
        (["learner=mappo", "critic=counterfactual"], "hybrid", "Use critic=recurrent_v"),
    ],
)
def test_an_unsupported_action_type_is_refused_before_training(
    run_failing_command, overrides, actions, message
):
    error = run_failing_command(*get_game_overrides(actions), "opponent=random", *overrides)
    assert message in error
    assert "learner=mappo" in error or "critic=" in error


def test_a_critic_must_declare_that_it_supports_per_branch_actions():
    [team] = CueGame(1, actions="per_branch").teams
    ppo = Ppo(team, Network(team, width=4), SoftmaxExploration(), ZeroCritic)
    with pytest.raises(MarlkitError, match="ZeroCritic does not support"):
        ppo.validate_team(team)
