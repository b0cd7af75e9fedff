import json

import numpy as np
import pytest
import torch
from gymnasium import spaces

from envs.adapter_helpers import ENVS_MODULE, SMALL_RUN_OVERRIDES, make_stub_env, step_env
from marlkit import MarlkitError
from marlkit.testing import check_env
from marlkit_envs.python_envs import Gymnasium, PettingZoo

UNIT_BOX = spaces.Box(-1, 1, (1,))
MIXED_SPACES_OVERRIDES = ["env=pettingzoo", f"env.id={ENVS_MODULE}:MixedSpacesEnv"]


def make_recording_env(*action_spaces, settings=None, **kwargs):
    """Return the env, its TimeStep, and a dict that is updated with each agent's latest action.

    `StubEnv.step` asserts that each action is an element of its space, which includes the dtype.
    """
    actions = {}
    env, view = make_stub_env(
        "RecordingEnv", settings, action_spaces=action_spaces, on_step=actions.update, **kwargs
    )
    return env, view, actions


def test_continuous_actions_are_rescaled_to_each_agents_bounds():
    env, _, actions = make_recording_env(
        spaces.Box(np.float32([[0, -4], [10, 3]]), np.float32([[1, 2], [30, 3]])),
        spaces.Box(0, 8, (), np.float64),
        spaces.Box(0.1, 0.7, (3,)),
    )
    assert [role.continuous_size for role in env.teams[0].roles] == [4, 1, 3]
    step_env(env, [-1, 0, 0.5, 1], [-0.5, 1, 1, 1], [-1, 1, 9, 0])
    assert actions["a"].tolist() == [[0, -1], [25, 3]]
    assert actions["b"].tolist() == 2
    assert actions["c"].tolist() == np.float32([0.1, 0.7, 0.7]).tolist()


def test_hybrid_actions_are_rebuilt_in_the_structure_of_their_space():
    env, _, actions = make_recording_env(
        spaces.Tuple([spaces.Box(0, 4, (1,)), spaces.Discrete(3, start=1), UNIT_BOX]),
        spaces.Dict(
            [("z", spaces.Discrete(2)), ("y", spaces.Tuple([UNIT_BOX, spaces.Discrete(4)]))]
        ),
        spaces.Discrete(5),
    )
    roles = env.teams[0].roles
    assert [(role.branches, role.continuous_size) for role in roles] == [
        ((3,), 2),
        ((2, 4), 1),
        ((5,), 0),
    ]
    step_env(env, [0.5, -0.25, 2], [0.75, 1, 6], [1, 1, 4])
    assert actions == {"a": (3, 3, -0.25), "b": {"z": 1, "y": (0.75, 2)}, "c": 4}


def test_an_integer_box_has_a_branch_for_each_element():
    env, _, actions = make_recording_env(*[spaces.Box(-1, 1, (2,), np.int8)] * 3)
    assert env.teams[0].roles[0].branches == (3, 3)
    step_env(env, 0, 5, 7)
    assert np.stack(list(actions.values())).tolist() == [[-1, -1], [0, 1], [1, 0]]


def test_the_mask_of_a_hybrid_space_covers_its_branches_only():
    _, view, _ = make_recording_env(
        spaces.Tuple([UNIT_BOX, spaces.Discrete(2)]),
        spaces.Dict(force=UNIT_BOX, tool=spaces.Discrete(2)),
        UNIT_BOX,
        masks={"a": (None, [0, 1]), "b": {"tool": [1, 0]}, "c": [0, 0, 0]},
    )
    assert view.legal[0].tolist() == [[False, True], [True, False], [True, False]]


def test_a_large_multi_discrete_space_has_a_head_for_each_branch():
    env, _, actions = make_recording_env(*[spaces.MultiDiscrete([20] * 10, start=[5] * 10)] * 3)
    assert (env.teams[0].per_branch, env.teams[0].num_actions) == (True, 200)
    step_env(env, [0] * 10, list(range(10)), [19] * 10)
    assert actions["b"].tolist() == list(range(5, 15))


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.MultiDiscrete([64, 64]), False),
        (spaces.MultiDiscrete([64, 65]), True),
        (spaces.Discrete(5000), False),
    ],
)
def test_actions_are_joint_up_to_max_joint_actions(space, expected):
    assert make_stub_env(action_space=space)[0].teams[0].per_branch == expected


def test_per_branch_masks_of_heterogeneous_agents_are_aligned_by_branch():
    env, view, actions = make_recording_env(
        spaces.MultiDiscrete([2, 3]),
        spaces.Tuple([spaces.Discrete(3), UNIT_BOX]),
        spaces.MultiDiscrete([3, 2]),
        settings={"max_joint_actions": 5},
        masks={"a": ([0, 1], [1, 0, 1]), "b": [0, 0, 1]},
        leaving_agent="c",
    )
    assert view.legal[0].int().tolist() == [
        [0, 1, 0, 1, 0, 1],
        [0, 0, 1, 1, 0, 0],
        [1, 1, 1, 1, 1, 0],
    ]
    step_env(env, [0.0, 1, 2], [0.5, 2, 0], [0.0, 2, 1])
    assert (actions["a"].tolist(), actions["b"], actions["c"].tolist()) == (
        [1, 2],
        (2, 0.5),
        [2, 1],
    )
    assert view.legal[0, 2].int().tolist() == [1, 0, 0, 1, 0, 0]  # c is inactive


def test_each_team_has_its_own_action_format():
    env, _, actions = make_recording_env(
        spaces.MultiDiscrete([100, 100]),
        spaces.Box(0, 4, (1,)),
        spaces.Discrete(3),
        settings={"teams": [["b", "c"], "a"]},
    )
    assert [(team.per_branch, team.continuous_size) for team in env.teams] == [
        (False, 1),
        (True, 0),
    ]
    env.step([torch.tensor([[[0.5, 0], [0, 2]]]), torch.tensor([[[7, 99]]])])
    assert (actions["a"].tolist(), actions["b"].tolist(), actions["c"]) == ([7, 99], [3], 2)


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ([1, 1, 0, 0, 0], "a's action_mask forbids every action. Allow one in each branch"),
        ([1] * 6, "increase env.max_joint_actions for a joint mask"),
    ],
)
def test_an_invalid_per_branch_mask_is_refused(mask, message):
    space = spaces.MultiDiscrete([2, 3])
    with pytest.raises(MarlkitError, match=message):
        make_stub_env("InfoMaskEnv", {"max_joint_actions": 5}, mask=mask, action_space=space)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Text(4), "a acts in Text"),
        (spaces.Tuple([UNIT_BOX, spaces.Sequence(UNIT_BOX)]), "a acts in Sequence"),
        (spaces.Box(0, np.inf, (2,)), r"a acts in Box\(0.0, inf.* unbounded"),
        (spaces.Box(0, np.finfo(np.float32).max, (2,)), "unbounded"),
        (spaces.Tuple([]), "empty"),
        (spaces.Discrete(10**9), "a branch of 1,000,000,000 actions"),
    ],
)
def test_an_unsupported_action_space_is_refused_by_name(space, message):
    with pytest.raises(MarlkitError, match=message):
        make_recording_env(space, UNIT_BOX, UNIT_BOX)


def test_instances_with_different_bounds_are_refused():
    class RandomBounds:
        def __iter__(self):
            return iter([spaces.Box(0, 1 + np.random.rand(), (1,), np.float64)] * 3)

    kwargs = {"action_spaces": RandomBounds(), "on_step": None}
    with pytest.raises(MarlkitError, match="different agents or spaces"):
        PettingZoo(num_envs=2, id=f"{ENVS_MODULE}:RecordingEnv", kwargs=kwargs)


def test_a_finished_gymnasium_agent_takes_the_midpoint_of_its_bounds():
    env = Gymnasium(num_envs=1, id=f"{ENVS_MODULE}:ContinuousStaggeredEndingsEnv")
    for expected_rewards in ([6, 6], [4, 6]):  # the rewards equal the actions
        step_env(env, [1.0], [1.0])
        assert env.observe()[0].reward.tolist() == [expected_rewards]


def test_a_continuous_gymnasium_env_meets_the_env_contract():
    check_env(lambda num_envs: Gymnasium(num_envs=num_envs, id="Pendulum-v1", max_steps=10))


def test_mixed_spaces_train_and_evaluate(marlkit):
    marlkit(
        *(*MIXED_SPACES_OVERRIDES, "env.max_joint_actions=4", "learner=mappo"),
        *(*SMALL_RUN_OVERRIDES, "chunk_length=4", "steps=24", "hydra.run.dir=run"),
    )
    result = json.loads(marlkit("evaluate", "run", "--json"))
    assert result["length"] == 3
    assert 3 * 4 < result["return"] < 3 * 13  # the range of the sum of an action


def test_a_learner_without_continuous_actions_is_refused_before_training(run_failing_command):
    message = run_failing_command(*MIXED_SPACES_OVERRIDES, "learner=iql", *SMALL_RUN_OVERRIDES)
    assert "continuous" in message
    assert "learner=mappo" in message
