"""Scenes that reload, recreate their groups, switch behaviors or leave a field without agents."""

import itertools
from functools import partial

import pytest
import torch

from marlkit import MarlkitError, Policy, RandomPolicy, evaluate
from unity.mock_player import make_brain
from unity.rows import BLUE, PURPLE, collect_steps, make_row, make_terminal_row
from unity.scenes import make_scripted_scene, simulate_basic, simulate_wall_jump


class MoveRightPolicy(Policy):
    def __call__(self, view, previous_action, memory):
        return torch.tensor([0.0, 0.0, 1.0]).expand(view.legal.shape), memory


def test_the_optimal_policy_reaches_basics_published_return(connect_editor):
    env, _ = connect_editor(simulate_basic)
    columns = evaluate(env, [MoveRightPolicy()], episodes=3).columns
    assert columns["return"].tolist() == pytest.approx([0.93] * 3)
    assert columns["length"].tolist() == [7] * 3


@pytest.mark.parametrize("survey_steps", [1, 10])
@pytest.mark.parametrize("keeps_agent_ids", [False, True])
def test_recreated_groups_stay_paired_with_their_opponents(
    connect_editor, survey_steps, keeps_agent_ids
):
    def simulate_matches(seed):
        """Agents observe `field_index`. Groups are recreated every `field_index + 2` steps."""
        id_counter, infos = itertools.count(1), []
        agents_by_field = [
            [(next(id_counter), next(id_counter), brain) for brain in (BLUE, PURPLE)]
            for _ in range(3)
        ]
        for step in itertools.count(1):
            infos += [
                make_row(agent_id, field_index, *group_and_behavior)
                for field_index in range(3)
                for agent_id, *group_and_behavior in agents_by_field[field_index]
            ]
            _ = yield infos
            infos = []
            for field_index in (index for index in range(3) if step % (index + 2) == 0):
                infos += [
                    make_row(agent_id, field_index, *group_and_behavior, done=True)
                    for agent_id, *group_and_behavior in agents_by_field[field_index]
                ]
                agents_by_field[field_index] = [
                    (agent_id if keeps_agent_ids else next(id_counter), next(id_counter), brain)
                    for agent_id, _, brain in agents_by_field[field_index]
                ]

    env, _ = connect_editor(simulate_matches, survey_steps=survey_steps)
    assert (env.num_envs, env.teams[0].num_agents) == (3, 1)
    (blue_view, purple_view), episode_count = env.observe(), 0
    for _ in range(24):
        previous_obs = blue_view.obs.clone()
        collect_steps(env, 1)
        assert blue_view.active.all() and purple_view.active.all()
        assert blue_view.obs.equal(purple_view.obs)
        assert blue_view.obs[~blue_view.first].equal(previous_obs[~blue_view.first])
        episode_count += blue_view.last.sum()
    assert episode_count >= 22 // 2 + 22 // 3 + 22 // 4  # the player pauses for up to 2 rows


def test_a_new_group_is_not_assigned_to_a_field_whose_episode_continues(connect_editor):
    purple_row = make_row(2, 10, 2, PURPLE)
    second_field_rows = [make_row(3, 20, 3), make_row(4, 20, 4, PURPLE)]
    terminal_rows = [make_row(3, 21, 3, done=True), make_row(4, 21, 4, PURPLE, done=True)]
    recreated_rows = [make_row(5, 22, 5), make_row(6, 22, 6, PURPLE)]
    messages = [
        [make_row(1, 10), purple_row, *second_field_rows],
        [make_terminal_row(1), purple_row, *second_field_rows],
        [purple_row, *terminal_rows, *recreated_rows],
        [purple_row, *recreated_rows],
    ]
    trajectory = collect_steps(connect_editor(make_scripted_scene(messages))[0], 3)
    assert trajectory.obs.flatten(1).T.tolist() == [[10, 0, 0, 0], [20, 20, 21, 22]]


@pytest.mark.parametrize("switches_on_reset", [False, True])
def test_behaviors_that_agents_switch_between_form_one_role(connect_editor, switches_on_reset):
    env, _ = connect_editor(partial(simulate_wall_jump, switches_on_reset=switches_on_reset))
    assert env.num_envs == 6
    assert [role.name for role in env.teams[0].roles] == ["BigWallJump+SmallWallJump"]
    columns = evaluate(env, [RandomPolicy()], episodes=18).columns
    assert columns["return"].tolist() == [1] * 18
    assert columns["length"].tolist() == [30] * 18
    assert env.observe()[0].obs.flatten().tolist() == list(range(6))


def test_an_agent_keeps_its_slot_under_a_behavior_that_the_survey_missed(connect_editor):
    other_behavior = make_brain("Other?team=0", [3, 3, 3])
    messages = [
        [make_row(1, 0, 0)],
        [make_terminal_row(1, 1, group=0), make_row(1, 2, 0, other_behavior)],
    ]
    env, player = connect_editor(
        make_scripted_scene([*messages, [make_row(1, 3, 0, other_behavior)]])
    )
    assert collect_steps(env, 3, action=26).obs.flatten().tolist() == [0, 1, 2, 3]
    assert player.received_actions == [{1: (2, 2, 2)}] * 2


def test_teammates_that_swap_behaviors_swap_slots(connect_editor):
    keeper_behavior = make_brain("Keeper?team=0", [3, 3, 3])
    initial_rows = [make_row(1, 10, behavior=keeper_behavior), make_row(2, 20)]
    terminal_rows = [make_terminal_row(1, 11, behavior=keeper_behavior), make_terminal_row(2, 21)]
    swapped_rows = [make_row(1, 12), make_row(2, 22, behavior=keeper_behavior)]
    trajectory = collect_steps(
        connect_editor(make_scripted_scene([initial_rows, terminal_rows + swapped_rows]))[0], 2
    )
    assert trajectory.obs.flatten(1).tolist() == [[10, 20], [11, 21], [22, 12]]


def test_more_groups_than_the_survey_observed_are_refused(connect_editor):
    env, _ = connect_editor(
        make_scripted_scene([[make_row(1)], [make_row(1), make_row(2, group=2)]])
    )
    with pytest.raises(MarlkitError, match=r"Kicker.*survey_steps"):
        collect_steps(env, 1)


def test_an_emptied_field_starts_its_next_episode_only_when_agents_return(connect_editor):
    messages = [
        [make_row(1, 10)],
        [make_terminal_row(1, 11, reward=-1)],
        [],
        [make_row(3, 30, reward=2)],
        [make_row(3, 31)],
        [make_row(3, 32, reward=4)],
    ]
    scene = make_scripted_scene([[*rows, make_row(2, group=2)] for rows in messages])
    trajectory = collect_steps(connect_editor(scene)[0], 5).map(
        lambda field: field[:, 0].flatten().tolist()
    )
    assert trajectory.first == [1, 0, 0, 0, 1, 0]
    assert trajectory.last == trajectory.terminated == [0, 0, 0, 1, 0, 0]
    assert trajectory.active == [1, 0, 0, 1, 1, 1]
    assert trajectory.obs == [10, 0, 0, 11, 31, 32]
    assert trajectory.reward == [0, -1, 0, 0, 0, 2 + 4]
