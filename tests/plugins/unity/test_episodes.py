"""Conversion of a scene's messages to episodes."""

import itertools
import random
import threading

import pytest
import torch

from marlkit import MarlkitError
from marlkit_unity.branches import build_choice_table
from unity.mock_player import make_brain, make_info
from unity.rows import BLUE, PURPLE, collect_steps, make_row, make_terminal_row
from unity.scenes import make_scripted_scene


def test_flat_actions_round_trip_through_branches(connect_editor):
    env, player = connect_editor(make_scripted_scene([[make_row(1)]]))
    for action in range(27):
        env.step([torch.tensor([[action]])])
    received_actions = [actions_by_id[1] for actions_by_id in player.received_actions]
    assert received_actions == list(itertools.product(range(3), repeat=3))
    assert received_actions == list(map(tuple, build_choice_table((3, 3, 3))))


def test_masking_one_choice_leaves_eighteen_actions(connect_editor):
    env, _ = connect_editor(
        make_scripted_scene([[make_row(1, action_mask=[choice == 4 for choice in range(9)])]])
    )
    legal_mask = env.observe()[0].legal[0, 0]
    assert legal_mask.sum() == 18
    assert not legal_mask.view(3, 3, 3)[:, 1].any()


def test_a_group_reward_counts_once_per_agent(connect_editor):
    env, _ = connect_editor(
        make_scripted_scene(
            [[make_row(1), make_row(2)], [make_row(1, group_reward=1), make_row(2, group_reward=1)]]
        )
    )
    assert collect_steps(env, 1).reward[1].tolist() == [[1, 1]]


def test_row_order_and_id_values_do_not_affect_the_result(connect_editor):
    def make_scene(agent_ids):
        def simulate_scene(seed):
            tags = dict(zip(agent_ids, range(12), strict=True))
            while True:
                actions = yield [
                    make_row(
                        agent_id,
                        tags[agent_id],
                        index // 2 + 1,
                        (BLUE, PURPLE)[index // 2 % 2],
                        reward=index,
                    )
                    for index, agent_id in enumerate(agent_ids)
                ]
                for agent_id in agent_ids if isinstance(actions, dict) else ():
                    tags[agent_id] += 100 * sum(actions[agent_id])

        return simulate_scene

    def collect_trajectory(agent_ids, shuffle):
        env, _ = connect_editor(make_scene(agent_ids), {"shuffle": shuffle})
        rng, field_tensors = torch.Generator().manual_seed(0), []
        for _ in range(10):
            env.step(torch.randint(27, (2, 3, 2), generator=rng))
            field_tensors += [field.clone() for view in env.observe() for field in view]
        return field_tensors

    id_pairs = [
        sorted(random.Random(pair_index).sample(range(10**6), 2)) for pair_index in range(6)
    ]
    ordered_trajectory, shuffled_trajectory = (
        collect_trajectory(range(12), False),
        collect_trajectory(list(itertools.chain(*id_pairs)), True),
    )
    assert all(map(torch.equal, ordered_trajectory, shuffled_trajectory, strict=True))
    assert (ordered_trajectory[0] % 100).flatten().tolist() == [0, 1, 4, 5, 8, 9]


def test_a_terminal_only_message_does_not_advance_other_fields(connect_editor):
    messages = [
        [make_row(1, 10 + step_index), make_row(2, 20 + step_index, group=2, reward=0.5)]
        for step_index in range(4)
    ]
    messages.insert(1, [make_terminal_row(1, 99, reward=1)])
    trajectory = collect_steps(connect_editor(make_scripted_scene(messages))[0], 3)
    assert trajectory.obs.flatten(1).T.tolist() == [[10, 99, 12, 13], [20, 21, 22, 23]]
    assert trajectory.reward.flatten(1).T.tolist() == [[0, 1, 0, 0], [0, 0.5, 0.5, 0.5]]
    assert trajectory.terminated.T.tolist() == trajectory.last.T.tolist() == [[0, 1, 0, 0], [0] * 4]
    assert trajectory.first.T.tolist() == [[1, 0, 1, 0], [1, 0, 0, 0]]


@pytest.mark.parametrize("field_count", [1, 2])
def test_the_first_action_is_forced_only_while_another_field_needs_a_step(
    connect_editor, field_count
):
    action_mask = [True] + [False] * 8
    messages = [
        [make_row(1, 0)],
        [make_terminal_row(1, 1, reward=1), make_row(1, 2, reward=2, action_mask=action_mask)],
        [make_row(1, 3, reward=4)],
        [make_row(1, 4, reward=8)],
    ]
    other_field_rows = [make_row(2, group=2)] * (field_count - 1)
    env, player = connect_editor(
        make_scripted_scene([rows + other_field_rows for rows in messages])
    )
    trajectory = collect_steps(env, 3, action=26)
    actions = [actions_by_id[1] for actions_by_id in player.received_actions]
    assert trajectory.first[:, 0].tolist() == [1, 0, 1, 0]
    if field_count == 1:
        assert trajectory.obs[:, 0].flatten().tolist() == [0, 1, 2, 3]
        assert trajectory.legal[:, 0, 0].sum(1).tolist() == [27, 27, 18, 27]
        assert trajectory.reward[:, 0, 0].tolist() == [0, 1, 0, 2 + 4]
        assert actions == [(2, 2, 2), (2, 2, 2)]
    else:
        assert trajectory.obs[:, 0].flatten().tolist() == [0, 1, 3, 4]
        assert trajectory.reward[:, 0, 0].tolist() == [0, 1, 0, 2 + 4 + 8]
        assert actions == [(2, 2, 2), (1, 0, 0), (2, 2, 2)]


@pytest.mark.parametrize("separate_message", [False, True])
def test_a_stale_terminal_row_after_reset_is_ignored(connect_editor, separate_message):
    stale_rows, initial_rows = [make_terminal_row(1, 9, reward=5)], [make_row(1, 0, reward=5)]
    messages = [stale_rows, initial_rows] if separate_message else [stale_rows + initial_rows]
    trajectory = collect_steps(
        connect_editor(make_scripted_scene([*messages, [make_row(1, 1)]]))[0], 2
    )
    assert trajectory.first.flatten().tolist() == [1, 0, 0]
    assert not trajectory.last.any()
    assert not trajectory.reward.any()


def test_one_step_episodes_never_merge(connect_editor):
    messages = [
        [make_row(1, 0)],
        *(
            [make_terminal_row(1, -step_index, reward=step_index), make_row(1, step_index)]
            for step_index in range(1, 5)
        ),
    ]
    trajectory = collect_steps(connect_editor(make_scripted_scene(messages))[0], 3)
    assert trajectory.obs.flatten().tolist() == [0, -1, 1, -2]
    assert trajectory.reward.flatten().tolist() == [0, 1, 0, 2]
    assert (
        trajectory.last.flatten().tolist() == (~trajectory.first).flatten().tolist() == [0, 1, 0, 1]
    )


def test_a_disabled_agent_keeps_its_slot_and_group_reward(connect_editor):
    messages = [
        [make_row(1, 10), make_row(2, 20)],
        [make_terminal_row(1, 11, reward=-1, group_reward=0.25)],
        [make_row(2, 21, group_reward=0.5)],
        # Agent 1 is re-enabled with the new id 7.
        [make_terminal_row(2, 22, group_reward=2), make_row(2, 23), make_row(7, 70)],
    ]
    trajectory = collect_steps(connect_editor(make_scripted_scene(messages))[0], 3)
    assert trajectory.obs.flatten(1).tolist() == [[10, 20], [0, 21], [0, 22], [70, 23]]
    assert trajectory.active[:, 0].tolist() == [[1, 1], [0, 1], [0, 1], [1, 1]]
    assert trajectory.reward[:, 0].tolist() == [[0, 0], [-0.5, 0.5], [2, 2], [0, 0]]
    assert trajectory.last.flatten().tolist() == [0, 0, 1, 0]


def test_a_respawning_agent_does_not_end_its_teams_episode(connect_editor):
    respawn_rows = [
        make_terminal_row(1, reward=-1, group_reward=1),
        make_row(1, reward=0.5, group_reward=2),
        make_row(2, group_reward=3),
    ]
    trajectory = collect_steps(
        connect_editor(make_scripted_scene([[make_row(1), make_row(2)], respawn_rows]))[0], 1
    )
    assert trajectory.reward[1].tolist() == [[2.5, 3]]
    assert trajectory.active.all()
    assert not trajectory.last.any()


def test_a_late_agent_gets_a_slot_if_the_survey_observed_it(connect_editor):
    late_row = make_row(2, 5, behavior=make_brain("Keeper?team=0", [2]))
    messages = [[make_row(1)], [make_row(1)], [make_row(1), late_row]]
    env, _ = connect_editor(make_scripted_scene(messages), survey_steps=3)
    trajectory = collect_steps(env, 2)
    assert [role.name for role in env.teams[0].roles] == ["Keeper", "Kicker"]
    assert trajectory.active[:, 0].tolist() == [[0, 1], [0, 1], [1, 1]]
    assert trajectory.legal[2, 0].sum(1).tolist() == [2, 27]
    with pytest.raises(MarlkitError, match=r"Keeper.*survey_steps"):
        collect_steps(connect_editor(make_scripted_scene(messages))[0], 2)


@pytest.mark.parametrize(
    ("blue_reward", "purple_reward", "is_interrupted", "expected_outcome"),
    [(0.4, -1, False, "win"), (-1, 1, False, "loss"), (0, 0, False, "draw"), (1, 0, True, "draw")],
)
def test_the_final_reward_determines_the_outcome(
    connect_editor, blue_reward, purple_reward, is_interrupted, expected_outcome
):
    initial_rows = [make_row(1), make_row(2, group=2, behavior=PURPLE)]
    terminal_rows = [
        make_terminal_row(1, group_reward=blue_reward, max_step_reached=is_interrupted),
        make_terminal_row(
            2, group=2, behavior=PURPLE, group_reward=purple_reward, max_step_reached=is_interrupted
        ),
    ]
    env, _ = connect_editor(make_scripted_scene([initial_rows, terminal_rows, initial_rows]))
    collect_steps(env, 1)
    blue_view, purple_view = env.observe()
    assert blue_view.stats[0].tolist() == [
        stat_name == expected_outcome for stat_name in env.teams[0].stat_names
    ]
    assert purple_view.stats.equal(blue_view.stats.flip(1))
    assert blue_view.terminated.item() == purple_view.terminated.item() == (not is_interrupted)


def test_ungrouped_agents_are_divided_among_the_fields(connect_editor):
    scene = make_scripted_scene(
        [[make_row(index, index, 0, (BLUE, PURPLE)[index // 2 % 2]) for index in range(8)]]
    )
    assert connect_editor(scene)[0].num_envs == 4
    blue_view, purple_view = connect_editor(scene, fields=2)[0].observe()
    assert blue_view.state.tolist() == [[0, 1], [4, 5]]
    assert purple_view.state.tolist() == [[2, 3], [6, 7]]


@pytest.mark.parametrize(
    ("messages", "settings", "error_pattern"),
    [
        ([[make_row(1), make_row(2)], [make_row(1)]], {}, "unequal decision periods"),
        ([[make_row(1, behavior=make_brain("Arm", []))]], {}, "Arm has no actions"),
        ([[make_row(1)]], {"ignored_behaviors": ["Kiker"]}, "has Kiker, but .* only Kicker"),
        (
            [[make_row(index, behavior=make_brain(f"A?team={index}", [2])) for index in range(3)]],
            {},
            "one or two",
        ),
        ([[make_row(1), make_row(2, group=2), make_row(3, 0, 3, PURPLE)]], {}, "cannot be paired"),
        ([[make_row(1)]], {"fields": 2}, "fields=2, but each team has 1 agent groups"),
        (
            [[make_row(index, group=0) for index in range(3)]],
            {"fields": 2},
            "cannot be divided equally among 2 fields",
        ),
        ([[make_row(1, float("nan"))]], {}, "NaN or infinite observation"),
        ([[make_row(1, reward=float("inf"))]], {}, "NaN or infinite reward"),
        (
            [[make_row(1)], [make_info(BLUE, 1, {"tag": [0, 0]})]],
            {},
            "sensor 'tag' of agent 1 of Kicker sent 2 floats instead of 1",
        ),
        (
            [
                [make_row(1), make_info(BLUE, 2, {"tag": [0], "more": [0]})],
                [make_info(BLUE, 1, {})],
            ],
            {},
            "differ in their number",
        ),
    ],
)
def test_an_unsupported_scene_is_refused_before_training(
    connect_editor, messages, settings, error_pattern
):
    with pytest.raises(MarlkitError, match=error_pattern):
        connect_editor(make_scripted_scene(messages), survey_steps=3, **settings)


def test_teams_that_end_separately_are_refused(connect_editor):
    initial_rows = [make_row(1), make_row(2, group=2, behavior=PURPLE)]
    env, _ = connect_editor(
        make_scripted_scene([initial_rows, [make_terminal_row(1), *initial_rows]])
    )
    with pytest.raises(MarlkitError, match="must end together"):
        collect_steps(env, 1)


def test_a_connected_player_without_agents_gets_the_behavior_type_hint(connect_editor):
    finished_event = threading.Event()

    def run_inference_only(seed):
        finished_event.wait()
        yield []

    try:
        with pytest.raises(MarlkitError, match=r"connected, but no agent.*Behavior Type"):
            connect_editor(run_inference_only, timeout=2)
    finally:
        finished_event.set()


def test_leaving_play_mode_is_reported(connect_editor, capsys):
    env, _ = connect_editor(make_scripted_scene([[make_row(1)]]), {"quit_after": 5})
    assert "press Play" in capsys.readouterr().err
    assert env.exclusive
    with pytest.raises(MarlkitError, match="left Play mode"):
        collect_steps(env, 5)


def test_an_unsupported_protocol_version_is_reported(connect_editor):
    with pytest.raises(MarlkitError, match="protocol API-8"):
        connect_editor(make_scripted_scene([[make_row(1)]]), {"version": "API-8"})
