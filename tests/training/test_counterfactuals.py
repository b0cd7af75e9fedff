from functools import partial
from itertools import islice

import pytest
import torch

from marlkit import (
    Env,
    Network,
    NetworkPolicy,
    RandomPolicy,
    Role,
    Rollout,
    TeamSpec,
    TimeStep,
    generate_steps,
    make_learner,
)
from marlkit.state import map_tensors
from marlkit.training.counterfactuals import SAMPLE_COUNT, CounterfactualSimulator, record_snapshots
from marlkit_coma.critics import CentralV
from marlkit_coma.learner import Coma
from marlkit_exploration.epsilon import EpsilonFloor
from marlkit_soccer.env import Soccer

GAMMA = 0.9


class DelayedRewardEnv(Env):
    """Agent 1's action, 0 or 1, becomes the state, and is the reward of the following step."""

    has_batched_state = True
    saved = ("state", "reward")

    def __init__(self, num_envs):
        self.teams = (TeamSpec((Role("voter", (1,), (2,)),) * 2, shared_state_size=1),)
        self.num_envs = num_envs
        self.reset(0)

    def reset(self, seed):
        self.state, self.reward = torch.zeros(2, self.num_envs, 1)

    def step(self, actions):
        self.state, self.reward = actions[0][:, [1]].float(), self.state

    def observe(self):
        view = TimeStep.allocate(self.teams[0], self.num_envs)
        return [view._replace(state=self.state, reward=self.reward.expand(-1, 2))]


@pytest.mark.parametrize(("lookahead_steps", "expected_scale"), [(1, 3 * GAMMA), (2, GAMMA)])
def test_credit_is_the_discounted_effect_of_an_action(lookahead_steps, expected_scale):
    """The critic's value is three times the state, so one step reads it, and two the reward."""
    env = DelayedRewardEnv(1)
    team = env.teams[0]
    critic = partial(CentralV, width=1, layers=["linear"])
    learner = Coma(team, Network(team), EpsilonFloor(), critic, gamma=GAMMA)
    (hidden_layer,), output_layer = learner.critic.net
    hidden_layer.weight.data = torch.tensor([[0.0, 0.0, 1.0, 0.0]])  # identities, state, obs
    output_layer.weight.data.fill_(3)
    policies = [RandomPolicy()]
    snapshots = record_snapshots(islice(generate_steps(env, policies), 11), env, learner, team=0)
    simulator = CounterfactualSimulator(DelayedRewardEnv(4 * SAMPLE_COUNT), policies, learner, 0)

    credit = simulator.compute_credit(snapshots, lookahead_steps)

    action = torch.cat([snapshot.rows[0].action[:, 1] for snapshot in snapshots])
    assert set(action.tolist()) == {0, 1}
    expected_credit = torch.stack([0 * action, expected_scale * (action - 0.5)], dim=-1)
    torch.testing.assert_close(credit, expected_credit)


@pytest.mark.parametrize("team", [0, 1])
def test_simulating_the_recorded_actions_reproduces_a_soccer_match(team):
    env = Soccer(num_envs=1)
    learner = make_learner(env, f"team={team}", "network.width=8", "critic.width=8")
    policies = [NetworkPolicy(learner.network), env.scripted_policy(1 - team)][:: 1 - 2 * team]
    snapshots = record_snapshots(islice(generate_steps(env, policies), 21), env, learner, team)
    recorded = Rollout.stack(snapshot.rows[team] for snapshot in snapshots)
    batch = map_tensors(lambda *tensors: torch.cat(tensors), *snapshots[:-1])
    simulator = CounterfactualSimulator(Soccer(num_envs=20), policies, learner, team)

    simulated = simulator.simulate_rollout(batch, batch.rows[team].action, steps=1, seed=0)

    assert torch.equal(simulated.steps.state[1], recorded.steps.state[1:, 0])
    torch.testing.assert_close(simulated.memory[1], recorded.memory[1:, 0])
    torch.testing.assert_close(
        learner.critic.unroll(simulated, batch.critic_state)[0].value[0],
        learner.critic(recorded).value[:-1, 0],
    )
