"""Continuous, hybrid and per-branch actions."""

import pytest
import torch

from unity.mock_player import make_brain
from unity.rows import make_row, make_terminal_row
from unity.scenes import make_scripted_scene


@pytest.mark.parametrize(
    ("branches", "continuous_size", "action", "expected_action"),
    [
        ([], 2, [0.5, -1.0], (0.5, -1)),
        ([2, 3], 1, [-0.25, 5.0], (-0.25, 1, 2)),
        ([100, 100], 0, [7, 99], (7, 99)),
        ([100, 100], 1, [1.0, 7.0, 99.0], (1, 7, 99)),
    ],
)
def test_each_type_of_action_reaches_its_agent(
    connect_editor, branches, continuous_size, action, expected_action
):
    brain = make_brain("Arm?team=0", branches, continuous_size)
    scene = make_scripted_scene([[make_row(index, group=0, behavior=brain) for index in (1, 2)]])
    env, player = connect_editor(scene)
    assert env.teams[0].per_branch == (branches == [100, 100])
    env.step([torch.tensor([[action], [[0] * len(action)]])])
    assert player.received_actions == [{1: expected_action, 2: (0,) * len(expected_action)}]


def test_heterogeneous_roles_use_their_own_masks_and_action_columns(connect_editor):
    arm, leg = make_brain("Arm?team=0", [2, 5000], 1), make_brain("Leg?team=0", [3])
    wheel = make_brain("Wheel?team=0", [], 2)
    rows = [
        make_row(1, behavior=arm, action_mask=[index in (0, 4) for index in range(5002)]),
        make_row(2, behavior=leg, action_mask=[False, True, False]),
        make_row(3, behavior=wheel),
    ]
    env, player = connect_editor(make_scripted_scene([rows]))
    assert env.teams[0].head_sizes == (3, 5000)
    assert env.observe()[0].legal[0, :, :7].tolist() == [
        [0, 1, 0, 1, 1, 0, 1],
        [1, 0, 1, 1, 0, 0, 0],
        [1, 0, 0, 1, 0, 0, 0],
    ]
    env.step([torch.tensor([[[0.5, 0, 1, 4999], [0, 0, 2, 0], [-0.5, 1, 0, 0]]])])
    assert player.received_actions == [{1: (0.5, 1, 4999), 2: (2,), 3: (-0.5, 1)}]


def test_a_forced_action_is_zeros_and_each_branchs_first_legal_choice(connect_editor):
    brain, action_mask = make_brain("Arm?team=0", [2, 3], 1), [False, False, True, True, False]
    rows = [make_row(1, behavior=brain, action_mask=action_mask), make_row(2, 0, 2, brain)]
    env, player = connect_editor(
        make_scripted_scene([rows, [make_terminal_row(1, behavior=brain), *rows], rows])
    )
    for _ in range(2):
        env.step([torch.tensor([0.5, 5]).expand(2, 1, 2)])
    assert player.received_actions[1] == {1: (0, 0, 2), 2: (0.5, 1, 2)}
