"""Images and entities in every critic and mixer, and in replay."""

from dataclasses import replace
from functools import partial

import pytest
import torch

from marlkit import ImageSensor, Network, Role, TeamSpec, seeded
from marlkit.testing.assertions import round_trip_state
from marlkit_coma.critics import CentralQV, CentralV, Counterfactual, IndependentV
from marlkit_coma.learner import Coma
from marlkit_coma.poca import Poca
from marlkit_coma.recurrent_critics import RecurrentCounterfactual, RecurrentV
from marlkit_exploration.epsilon import EpsilonFloor, EpsilonGreedy
from marlkit_ppo.learner import Ppo
from marlkit_qlearning.learner import QLearner
from marlkit_qlearning.mixers import Qmix
from marlkit_qlearning.replay import ReplayBuffer
from sensor_envs import BOARD, ENTITIES, SensorCueEnv, train_and_evaluate
from stub_envs import make_rollout

MIXED_ROLE = Role("mixed", (2, BOARD, ENTITIES), (3,))
MIXED_TEAM = TeamSpec((MIXED_ROLE,) * 2)
CENTRAL_CRITICS = [CentralV, Counterfactual, CentralQV, RecurrentV, RecurrentCounterfactual, Poca]


def make_value_function(component_class, team):
    """Return a function from a rollout to the first agent's values."""
    with seeded(0, "test"):
        component = component_class(team)
    if component_class is Qmix:
        return lambda rollout: component(rollout.probs, rollout.action, rollout.steps)[..., 0]
    component.update_normalisation(make_rollout(team))
    return lambda rollout: component(rollout).value[..., 0]


@pytest.mark.parametrize("component_class", [*CENTRAL_CRITICS, IndependentV, Qmix])
def test_a_value_depends_on_each_sensor_and_not_on_the_order_of_entities(component_class):
    compute_value = make_value_function(component_class, MIXED_TEAM)
    rollout = make_rollout(MIXED_TEAM)
    expected = compute_value(rollout)
    _, _, entities = MIXED_ROLE.split_observation(rollout.steps.obs)
    entities.copy_(entities.flip(-2))
    torch.testing.assert_close(compute_value(rollout), expected, atol=1e-7, rtol=1e-4)

    rollout.steps.obs.requires_grad_()
    (gradient,) = torch.autograd.grad(compute_value(rollout).sum(), rollout.steps.obs)
    for sensor_gradient in MIXED_ROLE.split_observation(gradient):
        is_input = [bool(slot_gradient.any()) for slot_gradient in sensor_gradient.unbind(2)]
        assert is_input == [True, component_class is not IndependentV]


@pytest.mark.parametrize("state_is_obs", [False, True])
@pytest.mark.parametrize("component_class", [CentralV, RecurrentV, Qmix])
def test_the_state_is_an_input_unless_it_repeats_the_observations(component_class, state_is_obs):
    team = replace(MIXED_TEAM, shared_state_size=5, state_is_obs=state_is_obs)
    compute_value, rollout = make_value_function(component_class, team), make_rollout(team)
    value = compute_value(rollout)
    rollout.steps.state.neg_()
    assert compute_value(rollout).equal(value) == state_is_obs


def test_the_recurrent_critic_encodes_the_opponents_entities():
    roles = (Role("player", (3,), (3,)),)
    team = TeamSpec(
        roles, opponent_obs_size=2 * MIXED_ROLE.obs_size, opponent_roles=MIXED_TEAM.roles
    )
    critic = RecurrentV(team)
    opponent_obs = make_rollout(MIXED_TEAM).steps.obs
    rollout = make_rollout(team)._replace(opponent_obs=opponent_obs.flatten(-2))
    critic.update_normalisation(rollout)
    expected = critic(rollout).value
    _, _, entities = MIXED_ROLE.split_observation(opponent_obs)
    entities.copy_(entities.flip(-2))
    torch.testing.assert_close(critic(rollout).value, expected, atol=1e-7, rtol=1e-4)
    entities.neg_()
    assert (critic(rollout).value != expected).all()


@pytest.mark.parametrize(
    ("learner_class", "critic_class", "sensor", "iteration_count"),
    [(Coma, RecurrentCounterfactual, BOARD, 50), (Ppo, CentralV, ENTITIES, 30)],
)
def test_a_cue_is_learnt_from_each_sensor(learner_class, critic_class, sensor, iteration_count):
    env = SensorCueEnv(16, [sensor])
    team, critic = env.teams[0], partial(critic_class, width=16)
    network = Network(team, cell=None, width=32, previous_action=False, normalise_observations=True)
    learner = learner_class(team, network, EpsilonFloor(), critic, minibatches=1, gamma=0.5)
    assert train_and_evaluate(env, learner, iteration_count) / env.horizon > 0.8  # chance: 0.5


@pytest.mark.parametrize("critic_class", [RecurrentV, Poca])
def test_a_critic_reads_no_tensor_on_the_host(critic_class):
    """Tensors on the meta device have no values, so reading one raises."""
    team = TeamSpec((MIXED_ROLE, Role("player", (3,), (3,))))
    critic = critic_class(team, width=8).to("meta")
    rollout = make_rollout(team, length=1).map(lambda field: field.to("meta"))
    critic.update_normalisation(rollout)
    assert critic(rollout).baseline.shape == (2, 2, 2)


def test_images_limit_a_q_learners_default_batch():
    team = TeamSpec((Role("player", (ImageSensor(3, 84, 84),), (2,)),))
    learner = QLearner(team, Network(team, width=8), EpsilonGreedy())
    assert learner.get_batch_steps() == 128e6 // (3 * 84 * 84 * 4)


def test_the_default_replay_holds_two_large_rollouts_after_resuming_too(monkeypatch):
    monkeypatch.setattr("marlkit_qlearning.replay._DEFAULT_MEGABYTES", 0.01)
    replay, resumed_replay = (ReplayBuffer(None, keep_state=False) for _ in range(2))
    replay.add(make_rollout(MIXED_TEAM, envs=3))
    resumed_replay.load_state_dict(round_trip_state(replay.state_dict()))
    assert (replay.capacity, resumed_replay.capacity, len(resumed_replay)) == (6, 6, 3)
