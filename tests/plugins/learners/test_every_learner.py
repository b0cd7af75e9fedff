from functools import partial

import pytest
import torch

from marlkit import Collector, Network
from marlkit.commands.building import build_learner
from marlkit.commands.configs import compose_config
from marlkit.training.trainer import Trainer
from marlkit_coma.critics import CentralV
from marlkit_coma.learner import Coma
from marlkit_exploration.epsilon import EpsilonFloor, EpsilonGreedy
from marlkit_ppo.learner import Ppo
from marlkit_qlearning.learner import QLearner
from marlkit_qlearning.mixers import Qmix
from stub_envs import ActionCountEnv, FixedHorizonEnv, RandomLengthEnv, make_rollout, make_team

Q_LEARNER_SETTINGS = {
    "warmup_steps": 0,
    "batch_steps": 64,
    "exploration": EpsilonGreedy("constant", 0.5),
}
ACTOR_CRITIC_SETTINGS = {
    "exploration": EpsilonFloor(),
    "critic_learning_rate": 0.01,
    "minibatches": 1,
}
LEARNER_FACTORIES = {
    "coma": partial(Coma, **ACTOR_CRITIC_SETTINGS),
    "ppo": partial(Ppo, critic=CentralV, epochs=1, **ACTOR_CRITIC_SETTINGS),
    "iql": partial(QLearner, **Q_LEARNER_SETTINGS),
    "qmix": partial(QLearner, mixer=Qmix, **Q_LEARNER_SETTINGS),
}


def train_learner(learner_name, env, update_count, chunk_length=4, **settings):
    network = Network(env.teams[0], cell=None, width=16)
    learning_rate_settings = {"learning_rate": 0.01, "decay_steps": update_count, "decay_to": 0.01}
    learner = LEARNER_FACTORIES[learner_name](
        team=env.teams[0], network=network, **learning_rate_settings, **settings
    )
    collector = Collector(env, network, learner.exploration, chunk_length=chunk_length)
    for update_index in range(update_count):
        collector.sync_weights()
        rollout = collector.collect()
        metrics = learner.update(rollout, update_index)
        assert torch.tensor(list(metrics.values())).isfinite().all()
    return learner, rollout


@pytest.mark.parametrize("learner_name", LEARNER_FACTORIES)
@pytest.mark.parametrize("rewarded_action", [1, 2])  # an untrained network may select one by chance
def test_the_learner_learns_the_rewarded_action(learner_name, rewarded_action):
    learner, rollout = train_learner(learner_name, ActionCountEnv(rewarded_action, num_envs=32), 60)
    assert (learner.network(rollout)[rollout.steps.first].argmax(-1) == rewarded_action).all()


@pytest.mark.parametrize("learner_name", LEARNER_FACTORIES)
@pytest.mark.parametrize(("terminates", "expected"), [(False, 2), (True, 1 / (1 - 0.5 * 0.7))])
def test_values_bootstrap_through_a_time_limit_and_stop_at_a_termination(
    learner_name, terminates, expected
):
    learner, rollout = train_learner(
        learner_name, RandomLengthEnv(num_envs=64, terminates=terminates), 120, gamma=0.5
    )
    if isinstance(learner, QLearner):
        value = learner.model.mixer(learner.network(rollout), rollout.action, rollout.steps)
    else:
        value = learner.critic(rollout).value
    value = learner.value_normaliser.denormalise(value)
    assert value[:-1][rollout.valid].mean().item() == pytest.approx(expected, abs=0.12)


def test_a_thousand_updates_on_one_constant_step_stay_finite():
    env = FixedHorizonEnv(num_envs=1, horizon=1)
    learner, _ = train_learner("coma", env, 1000, chunk_length=1, normalise_advantages=True)
    assert all(weight.isfinite().all() for weight in learner.network.parameters())


@pytest.mark.parametrize("learner_name", LEARNER_FACTORIES)
def test_an_inactive_agent_with_no_legal_action_gives_finite_metrics(learner_name):
    team = make_team()
    learner = LEARNER_FACTORIES[learner_name](team=team, network=Network(team, width=8))
    rollout = make_rollout(team, envs=16, memory_size=learner.network.memory_size)
    rollout.steps.active[2:, :, 1] = rollout.steps.legal[2:, :, 1] = False
    metrics = learner.update(rollout, 0)
    assert any(key.endswith("grad_norm") and value > 0 for key, value in metrics.items())
    assert torch.tensor(list(metrics.values())).isfinite().all()


class ScaledCueEnv(FixedHorizonEnv):
    """Agents observe a cue as 1000 or 1100. The matching action's reward is `reward_unit`."""

    def __init__(self, reward_unit, **settings):
        super().__init__(actions=2, **settings)
        self.reward_unit = reward_unit

    def write_view(self, view, action, team):
        view.reward.copy_(self.reward_unit * (view.obs[..., 0] == 1000 + 100 * action))
        cue = torch.randint(2, (self.num_envs, 1, 1), generator=self.generator)
        view.obs.copy_(1000 + 100 * cue)
        view.state.copy_(view.obs[:, 0])


@pytest.mark.parametrize("reward_unit", [1e-4, 1e4])
@pytest.mark.parametrize(
    "overrides", ["learner=coma", "learner=mappo critic=central_v", "learner=iql", "learner=qmix"]
)
def test_default_settings_learn_whatever_the_units(overrides, reward_unit):
    env = ScaledCueEnv(reward_unit, num_envs=32, horizon=3)
    config = compose_config([*overrides.split(), "network.width=16"])
    learner = build_learner(config, env, seed=0)
    network = learner.network
    collector = Collector(env, network, learner.exploration, chunk_length=4)
    trainer = Trainer(collector, learner, overlap=False, parallel=False)
    trainer.estimate_budget(3000)
    learner.batch_steps = 128  # only Q-learners read it
    for _ in range(30):
        trainer.train_iteration()
    rollout = collector.collect()
    is_correct = rollout.steps.obs[..., 0] == 1000 + 100 * network(rollout).argmax(-1)
    assert is_correct[:-1][rollout.valid].all()
