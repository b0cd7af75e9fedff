import pytest
import torch

from marlkit import NO_ACTION, EntitySensor, ImageSensor, Role, TeamSpec, TimeStep
from marlkit.testing.assertions import round_trip_state

MIXED_ROLE = Role("scout", (2, ImageSensor(1, 2, 3), EntitySensor(2, 2)), (3,), continuous_size=2)


def test_split_observation_returns_shaped_views_without_the_padding():
    obs = torch.arange(14.0)[None]
    vector, image, entities = MIXED_ROLE.split_observation(obs)
    assert vector.tolist() == [[0, 1]]
    assert image.tolist() == [[[[2, 3, 4], [5, 6, 7]]]]
    assert entities.tolist() == [[[8, 9], [10, 11]]]
    image.zero_()
    assert not obs[0, 2:8].any()


def test_a_team_survives_a_checkpoint():
    team = TeamSpec((MIXED_ROLE,) * 2, per_branch=True, opponent_roles=(MIXED_ROLE,))
    restored_team = TeamSpec.from_plain(round_trip_state(team.to_plain()))
    assert restored_team == team
    assert restored_team.opponent_roles == (MIXED_ROLE,)


def test_teams_are_compatible_only_with_the_same_sensor_types_and_actions():
    def make_team(sensors=(2, 2, ImageSensor(1, 2, 3)), continuous_size=1, per_branch=False):  # noqa: B008
        return TeamSpec((Role("a", sensors, (2, 2), continuous_size),), per_branch=per_branch)

    assert make_team().plays_like(make_team(sensors=(4, ImageSensor(1, 2, 3))))
    for settings in (
        {"sensors": (10,)},
        {"sensors": (ImageSensor(1, 2, 3), 4)},
        {"continuous_size": 2},
        {"per_branch": True},
    ):
        assert not make_team().plays_like(make_team(**settings))


def test_per_branch_heads_are_padded_to_the_largest_role():
    roles = Role("a", (1,), (2, 3)), Role("b", (1,), (4,)), Role("c", (1,), (), 1)
    team = TeamSpec(roles, per_branch=True)
    assert (team.head_sizes, team.num_actions, team.num_scores) == ((4, 3), 7, 9)
    assert TimeStep.allocate(team, 1).legal[0].int().tolist() == [
        [1, 1, 0, 0, 1, 1, 1],
        [1, 1, 1, 1, 1, 0, 0],
        [1, 0, 0, 0, 1, 0, 0],
    ]


@pytest.mark.parametrize(
    ("branches", "continuous_size", "per_branch", "discrete", "expected", "expected_null"),
    [
        ((2, 3), 0, False, 5, 5, NO_ACTION),
        ((2, 3), 0, True, [1, 2], [1, 2], [NO_ACTION] * 2),
        ((), 1, False, 0, [0.5], [0]),
        ((2, 3), 1, False, 5, [0.5, 5], [0, NO_ACTION]),
        ((2, 3), 1, True, [1, 2], [0.5, 1, 2], [0, NO_ACTION, NO_ACTION]),
    ],
)
def test_the_env_action_format(
    branches, continuous_size, per_branch, discrete, expected, expected_null
):
    team = TeamSpec((Role("a", (1,), branches, continuous_size),), per_branch=per_branch)
    parts = torch.tensor([[discrete]]), torch.full((1, 1, continuous_size), 0.5)
    action = team.join_action(*parts)
    assert action.dtype == (torch.float32 if continuous_size else torch.int64)
    assert action.tolist() == [[expected]]
    assert team.make_null_action(1).tolist() == [[expected_null]]
    torch.testing.assert_close(team.split_action(action), parts)
