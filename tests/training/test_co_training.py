"""Two learners in one run, through `Trainer` and `marlkit.train`."""

import copy
from dataclasses import replace

import pytest
import torch

import marlkit
from marlkit import Collector, MarlkitError, Network, Role, TeamSpec, TimeStep, masked_softmax
from marlkit.state import states_equal
from marlkit.storage import checkpoints
from marlkit.storage.metrics_csv import read_metrics
from marlkit.training.trainer import Trainer
from marlkit_coma.learner import Coma
from marlkit_exploration.epsilon import EpsilonFloor, EpsilonGreedy
from marlkit_opponents.co_train import CoTrain
from marlkit_opponents.frozen import Frozen
from marlkit_qlearning.learner import QLearner
from runs import read_trainer_state
from stub_envs import FixedHorizonEnv
from training.small_runs import SETTINGS, raise_error, train_small_run

TEAMS = (
    TeamSpec((Role("striker", (3,), (3,)),) * 2, shared_state_size=1),
    TeamSpec((Role("goalie", (5,), (4,)),), shared_state_size=1),
)


class HeterogeneousEnv(FixedHorizonEnv):
    """Observations are random. Team 0's reward is minus its action, and team 1's is its action."""

    def __init__(self, num_envs=4, teams=TEAMS):
        super().__init__(num_envs, horizon=5)
        self.teams = teams
        self.fields = [field for team in self.teams for field in TimeStep.allocate(team, num_envs)]

    def reset(self, seed):
        self.generator = torch.Generator().manual_seed(seed)
        self.episode_step = torch.zeros(self.num_envs, dtype=torch.int64)
        self.step_count = 0
        self._write_views([team.make_null_action(self.num_envs) for team in self.teams])

    def write_view(self, view, action, team):
        view.obs.normal_(generator=self.generator)
        view.reward.copy_(action.view_as(view.reward) * (1 if team else -1))


class RecordingLearner(marlkit.Learner):
    """Keeps its rollouts, and changes its weights in each update."""

    uses_opponent_obs = supports_continuous_actions = True

    def __init__(self, team):
        self.network = Network(team, width=8, normalise_observations=False)
        self.exploration = EpsilonFloor(start=0.0)
        self.rollouts, self.networks = [], []

    def update(self, rollout, step):
        self.rollouts.append(rollout)
        self.networks.append(copy.deepcopy(self.network))
        for weight in self.network.parameters():
            weight.data.add_(torch.linspace(0, 0.2, weight.numel()).view_as(weight))
        return {}


def make_coma(team, **settings):
    exploration = EpsilonFloor(horizon=1000)
    return Coma(team, Network(team, width=8), exploration, **{"decay_steps": 2000} | settings)


def make_iql(team, **settings):
    settings = {"warmup_steps": 0, "batch_steps": 16, "replay_megabytes": 1} | settings
    exploration = EpsilonGreedy(horizon=1000)
    return QLearner(team, Network(team, width=8), exploration, decay_steps=2000, **settings)


def make_trainer(env, team=0, overlap=False, make_learner=RecordingLearner):
    learners = [make_learner(team_spec) for team_spec in env.teams]
    learner, opponent = learners[team], CoTrain(env, learners[1 - team], 1 - team)
    collector = Collector(env, learner.network, learner.exploration, opponent, team, chunk_length=4)
    return Trainer(collector, learner, overlap, parallel=False), learners


def co_train(directory, make_opponent_learner=make_iql, env=None, **settings):
    env = env or HeterogeneousEnv()
    opponent = CoTrain(env, make_opponent_learner(env.teams[1]))
    return train_small_run(directory, env, make_coma(env.teams[0]), opponent=opponent, **settings)


@pytest.mark.parametrize(("team", "overlap"), [(0, False), (1, True)])
def test_each_learner_receives_its_own_teams_transitions(team, overlap):
    trainer, learners = make_trainer(HeterogeneousEnv(), team, overlap)
    results = [trainer.train_iteration() for _ in range(3)]
    trainer.flush()
    for learner, other_learner, sign in zip(learners, learners[::-1], (-1, 1), strict=True):
        assert len(learner.rollouts) == 3
        for rollout, other_rollout in zip(learner.rollouts, other_learner.rollouts, strict=True):
            rewards = rollout.steps.reward[1:][rollout.valid]
            assert rewards.equal(sign * rollout.action[:-1][rollout.valid].float())
            assert rollout.opponent_obs.equal(other_rollout.steps.obs.flatten(2))
        assert learner.rollouts[1].steps.obs[0].equal(learner.rollouts[0].steps.obs[-1])
    for prefix, learner in ("", learners[team]), ("opponent/", learners[1 - team]):
        first_rollout, second_rollout, _ = learner.rollouts  # the episodes end on row 5
        rewards = torch.cat([first_rollout.steps.reward, second_rollout.steps.reward[1:2]])
        expected_return = rewards.sum(0).mean().item()
        assert results[1].episode_metrics[f"{prefix}return"] == pytest.approx(expected_return)


def test_without_overlap_the_opponent_acts_with_its_current_weights():
    trainer, (_, learner) = make_trainer(HeterogeneousEnv())
    for _ in range(3):
        trainer.train_iteration()
    for rollout, network in zip(learner.rollouts, learner.networks, strict=True):
        expected_probs = masked_softmax(network(rollout), rollout.steps.legal)
        torch.testing.assert_close(rollout.probs, expected_probs)


def test_the_opponent_may_have_continuous_actions_if_its_learner_supports_them():
    continuous_team = replace(TEAMS[1], roles=(Role("goalie", (5,), (), continuous_size=1),))
    env = HeterogeneousEnv(teams=(TEAMS[0], continuous_team))
    trainer, (_, learner) = make_trainer(env)
    trainer.train_iteration(), trainer.train_iteration()
    rollout = learner.rollouts[1]
    actions = rollout.continuous.action[:-1, ..., 0].clamp(-1, 1)
    assert rollout.steps.reward[1:][rollout.valid].equal(actions[rollout.valid])

    def make_discrete_learner(team):
        learner = RecordingLearner(team)
        learner.supports_continuous_actions = False
        return learner

    with pytest.raises(MarlkitError, match=r"co-trained opponent: .* not support continuous"):
        make_trainer(env, make_learner=make_discrete_learner)


def test_both_teams_learn_and_are_logged_evaluated_and_saved(tmp_path):
    env = HeterogeneousEnv(num_envs=16)
    learner, opponent_learner = (
        make_coma(team, minibatches=1, learning_rate=0.1) for team in env.teams
    )
    settings = SETTINGS | {"steps": 1500, "episodes": 16, "evaluate_every": 800}
    opponent, evaluation_env = CoTrain(env, opponent_learner), HeterogeneousEnv(num_envs=16)
    summary = marlkit.train(
        env, learner, opponent, evaluation_env=evaluation_env, folder=tmp_path, **settings
    )
    assert summary["evaluation"]["return"] > -1  # random: -5, optimal: 0
    assert summary["opponent_evaluation"]["return"] > 13.5  # random: 7.5, optimal: 15
    last_row = read_metrics(tmp_path / "metrics.csv")[-1]
    assert last_row["eval/opponent/return"] == summary["opponent_evaluation"]["return"]
    assert last_row["opponent/entropy"] != last_row["entropy"]
    assert marlkit.load_policy(tmp_path).team == TEAMS[0]
    for path in tmp_path, tmp_path / "checkpoints/best.pt":
        assert marlkit.load_policy(path, team_index=1).team == TEAMS[1]
    stored_weights = marlkit.load_network(tmp_path, team_index=1).state_dict()
    assert states_equal(stored_weights, opponent_learner.network.state_dict())


@pytest.mark.parametrize("overlap", [True, False])
def test_a_resumed_run_equals_an_uninterrupted_one_with_any_thread_count(tmp_path, overlap):
    settings = {"overlap": overlap, "seed": 3}
    co_train(tmp_path / "uninterrupted", steps=160, threads=1 + overlap, **settings)
    co_train(tmp_path / "resumed", steps=50, **settings)
    co_train(tmp_path / "resumed", steps=110, resume=True, checkpoint_seconds=1e-6, **settings)
    # Continue from the checkpoint before the last, which has a pending rollout with overlap.
    checkpoints.list_checkpoints(tmp_path / "resumed")[0].unlink()
    (tmp_path / "resumed/summary.json").unlink()
    co_train(tmp_path / "resumed", steps=160, resume=True, **settings)
    expected_state = read_trainer_state(tmp_path / "uninterrupted")
    assert expected_state["opponent_updater"]["learner"]["replayed"] > 0
    assert states_equal(read_trainer_state(tmp_path / "resumed"), expected_state)


def test_both_teams_restart_their_episodes_after_an_env_failure():
    trainer, _ = make_trainer(env := HeterogeneousEnv(), overlap=True)
    trainer.train_iteration()
    env.step = lambda actions: raise_error()
    with pytest.raises(RuntimeError):
        trainer.train_iteration()
    assert trainer.state_dict()["opponent_updater"]["pending_rollout"] is None
    del env.step
    trainer.train_iteration()
    episode_metrics = trainer.train_iteration().episode_metrics
    assert episode_metrics["length"] == episode_metrics["opponent/length"] == 5


def test_each_teams_best_network_is_selected_independently(tmp_path):
    co_train(tmp_path, make_coma, steps=32)
    path = tmp_path / "checkpoints/best.pt"
    networks = {team: marlkit.load_network(path, team_index=team) for team in (0, 1)}
    for network in networks.values():  # action 0 is team 0's best, and team 1's worst
        action_shape = (network.team.num_actions,)
        (output_bias,) = [weight for weight in network.parameters() if weight.shape == action_shape]
        output_bias.data[0] = 100
    checkpoints.write_checkpoint(path, networks, step=32)
    co_train(tmp_path, make_coma, evaluation_env=HeterogeneousEnv(), steps=64, resume=True)
    expected_networks = networks[0], marlkit.load_network(tmp_path, team_index=1)
    for team, expected_network in enumerate(expected_networks):
        best_weights = marlkit.load_network(path, team_index=team).state_dict()
        assert states_equal(best_weights, expected_network.state_dict())


def test_a_nan_reward_of_the_opponent_is_reported():
    class NanOpponentEnv(HeterogeneousEnv):
        def write_view(self, view, action, team):
            view.reward.fill_(torch.nan if team else 0)

    with pytest.raises(MarlkitError, match="`reward` at step 4"):
        make_trainer(NanOpponentEnv())[0].train_iteration()


def test_invalid_components_are_refused(tmp_path):
    with pytest.raises(MarlkitError, match=r"opponent's network was built for 2 x striker"):
        co_train(tmp_path, lambda team: make_coma(TEAMS[0]), steps=32)
    env, learner = HeterogeneousEnv(teams=(TEAMS[0],) * 2), make_coma(TEAMS[0])
    with pytest.raises(MarlkitError, match="its own network"):
        train_small_run(tmp_path, env, learner, opponent=CoTrain(env, learner), steps=32)

    co_train(tmp_path, lambda team: make_coma(team, decay_steps=32, decay_to=0), steps=32)
    with pytest.raises(MarlkitError, match=r"Set opponent\.learner\.decay_steps=64"):
        co_train(
            tmp_path,
            lambda team: make_coma(team, decay_steps=32, decay_to=0),
            steps=64,
            resume=True,
        )
    env = HeterogeneousEnv()
    with pytest.raises(MarlkitError, match="must resume with a co-trained opponent"):
        train_small_run(tmp_path, env, learner, opponent=Frozen(env, "random"), resume=True)
