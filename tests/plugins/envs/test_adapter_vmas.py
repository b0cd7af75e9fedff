import pytest
import torch
import vmas
from vmas.scenarios.mpe import simple

from envs.adapter_helpers import SMALL_RUN_OVERRIDES, collect_random_steps
from marlkit import ImageSensor, MarlkitError
from marlkit_envs.vmas_env import Vmas


class CameraScenario(simple.Scenario):
    def observation(self, agent):
        image = torch.arange(12, dtype=torch.uint8).view(1, 2, 2, 3)
        return {"position": agent.state.pos, "camera": image.expand(self.world.batch_dim, 2, 2, 3)}


@pytest.mark.parametrize("continuous_actions", [False, True])
def test_vmas_matches_the_unwrapped_scenario(continuous_actions):
    env = Vmas(num_envs=3, id="balance", max_steps=5, continuous_actions=continuous_actions)
    reference_env = vmas.make_env("balance", 3, continuous_actions=continuous_actions)
    with env._use_random_state():
        env.env.reset(seed=1)
    reference_env.reset(seed=1)
    [view] = env.observe()
    generator = torch.Generator().manual_seed(0)
    all_actions = (
        2 * torch.rand(5, 3, 3, 2, generator=generator) - 1
        if continuous_actions
        else torch.randint(9, (5, 3, 3), generator=generator)
    )
    for actions in all_actions:
        env.step([actions])
        obs, rewards, *_ = reference_env.step(list(actions.clone().unbind(1)))
        assert torch.equal(view.obs, torch.stack(obs, 1))
        assert torch.equal(view.reward, torch.stack(rewards, 1))
    assert view.last.all()


def test_vmas_rescales_forces_and_messages_to_their_own_ranges():
    env = Vmas(num_envs=1, id="simple_reference", continuous_actions=True)
    assert (env.teams[0].continuous_size, env.teams[0].state_is_obs) == (12, True)
    env.step([torch.full((1, 2, 12), -0.5)])
    action = env.env.agents[0].action
    assert (action.u.tolist(), action.c.tolist()) == ([[-0.5] * 2], [[0.25] * 10])


def test_the_vmas_preset_trains_with_continuous_actions(marlkit):
    overrides = ["env.id=balance", "env.max_steps=3", "chunk_length=4", "steps=24"]
    output = marlkit("experiment=vmas", *overrides, *SMALL_RUN_OVERRIDES)
    assert "2 continuous actions" in output
    assert "Final evaluation" in output


def test_vmas_observations_may_include_images():
    settings = {"num_envs": 2, "id": f"{__name__}:CameraScenario"}
    env, flattened_env = Vmas(**settings), Vmas(**settings, flatten_observations=True)
    assert env.teams[0].roles[0].sensors == (2, ImageSensor(3, 2, 2))
    expected = torch.tensor([0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11]) / 255
    torch.testing.assert_close(env.observe()[0].obs[1, 0, 2:], expected)
    assert flattened_env.teams[0].roles[0].sensors == (14,)
    assert flattened_env.observe()[0].obs[1, 0, 2:].tolist() == list(range(12))


def test_vmas_envs_have_independent_random_state():
    env, other_env = (Vmas(num_envs=2, id="balance", max_steps=2) for _ in range(2))
    expected_obs = collect_random_steps(env, 4).obs[-1]
    collect_random_steps(env, 3)
    collect_random_steps(other_env, 4, seed=1)
    env.step([torch.zeros(2, 3, dtype=torch.int64)])
    assert torch.equal(env.observe()[0].obs, expected_obs)


@pytest.mark.parametrize("batch_resets", [False, True])
def test_vmas_resets_only_the_envs_that_ended(batch_resets):
    env = Vmas(num_envs=3, id="balance", max_steps=5, batch_resets=batch_resets)
    env.env.steps = torch.tensor([4.0, 0, 4])
    [view] = env.observe()
    noop_actions = [torch.zeros(3, 3, dtype=torch.int64)]
    env.step(noop_actions)
    final_obs = view.obs.clone()
    env.step(noop_actions)
    assert view.first.tolist() == [True, False, True]
    assert ((view.obs - final_obs)[..., 0].abs().amax(-1) > 0.01).tolist() == [True, False, True]
    assert not view.reward[view.first].any()


def test_rewards_with_a_trailing_axis_are_accepted():
    env = Vmas(num_envs=2, id="wheel")
    collect_random_steps(env, 2)
    expected = -env.env.scenario.rew.expand(-1, 4)
    assert torch.equal(env.observe()[0].reward, expected)


@pytest.mark.parametrize(
    ("scenario_name", "batch_resets"),
    [("waterfall", False), ("joint_passage", False), ("give_way", True)],  # the last has PID state
)
def test_resetting_one_env_does_not_change_the_other_envs(scenario_name, batch_resets):
    trajectories = []
    for first_env_steps in (0.0, 8.0):
        env = Vmas(num_envs=2, id=scenario_name, max_steps=10, batch_resets=batch_resets)
        env.env.steps = torch.tensor([first_env_steps, 0])
        [view] = env.observe()
        for step_index in range(5):
            env.step([torch.full(view.active.shape, 1 + step_index)])
            assert view.first[0] == (first_env_steps == 8 and step_index == 2)
        trajectories.append((view.obs[1], view.reward[1]))
    torch.testing.assert_close(*trajectories, rtol=0, atol=0)


def test_batch_resets_are_refused_if_a_reset_changes_what_all_envs_share():
    env = Vmas(num_envs=2, id="het_mass", max_steps=10, batch_resets=True)
    env.env.steps = torch.tensor([9.0, 0])
    step_actions = [torch.zeros(2, 2, dtype=torch.int64)]
    env.step(step_actions)
    with pytest.raises(MarlkitError, match=r"\['_mass'\].*env.batch_resets=false"):
        env.step(step_actions)
