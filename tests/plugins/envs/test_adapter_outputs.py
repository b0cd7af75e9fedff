import numpy as np
import pytest
import torch
from gymnasium import spaces

from envs.adapter_helpers import collect_random_steps, make_stub_env, step_env
from marlkit import MarlkitError, RandomPolicy, evaluate


def test_heterogeneous_spaces_are_padded():
    _, view = make_stub_env("HeterogeneousEnv")
    assert view.obs.sum(-1).tolist() == [[3, 11, 11]]
    assert view.legal[0].tolist() == [[True] * 3 + [False] * 2, [True] * 5, [True] * 5]


def test_a_mask_in_the_observation_sets_legal_and_is_excluded_from_obs():
    env, view = make_stub_env("ObservationMaskEnv")
    step_env(env, 1, 1, 1)
    assert view.obs[0, 0].tolist() == [0, 1, 0, 0]
    assert view.legal[0, 0].tolist() == [False] * 2 + [True] * 7


@pytest.mark.parametrize("mask", [([1, 1], [1, 0, 1]), [1, 1, 1, 0, 1], [1, 0, 1, 1, 0, 1]])
def test_branches_flatten_with_their_masks(mask):
    env, view = make_stub_env("InfoMaskEnv", mask=mask, action_space=spaces.MultiDiscrete([2, 3]))
    assert view.legal[0, 0].tolist() == [True, False, True] * 2
    step_env(env, 2, 3, 5)
    assert view.reward.tolist() == [[2, 10, 12]]


def test_action_indices_are_offset_by_the_start_of_their_space():
    env, view = make_stub_env(action_space=spaces.Discrete(3, start=-1))
    step_env(env, 0, 1, 2)
    assert view.reward.tolist() == [[-1, 0, 1]]


def test_critics_receive_the_state_or_else_every_observation():
    for class_name, expected_state in [
        ("StateMethodEnv", [11] * 4),
        ("StubEnv", [1, 4, 1, 5, 1, 6]),
    ]:
        env, view = make_stub_env(class_name)
        step_env(env, 4, 5, 6)
        assert view.state.tolist() == [expected_state]


@pytest.mark.parametrize(
    ("space", "mask"),
    [
        (spaces.MultiDiscrete([2, 2]), np.int8([0, 1, 1, 0])),
        (spaces.MultiBinary(2), [0, 1, 1, 0]),
        (spaces.Tuple([spaces.Discrete(2)] * 2), (np.int8([0, 1]), np.int8([1, 0]))),
        (
            spaces.Dict([("y", spaces.Discrete(2)), ("x", spaces.Discrete(2))]),
            {"x": [1, 0], "y": [0, 1]},
        ),
    ],
)
def test_a_mask_whose_size_matches_both_joint_and_branch_layouts_is_read_per_branch(space, mask):
    env, view = make_stub_env("InfoMaskEnv", mask=mask, action_space=space)
    assert view.legal[0, 0].tolist() == [False, False, True, False]
    step_env(env, 2, 2, 2)
    assert view.reward.tolist() == [[10, 10, 10]]


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ({"a": np.ones(1), "b": torch.tensor(2.0), "c": [3]}, [1, 2, 3]),
        ({"a": 1, "b": 2, "c": 3, "total": 6}, [1, 2, 3]),
        ({"b": True}, [0, 1, 0]),
        (np.array([[1], [2], [3]]), [1, 2, 3]),
        (0.5, [0.5] * 3),
    ],
)
def test_rewards_are_accepted_in_any_unambiguous_form(rewards, expected):
    env, view = make_stub_env("ReplacedOutputsEnv", rewards=rewards)
    step_env(env, 0, 0, 0)
    assert view.reward.tolist() == [expected]


def test_a_duck_typed_env_with_the_old_reset_api_runs():
    env, view = make_stub_env("DuckTypedEnv")
    assert view.obs.tolist() == [[[1, 0], [0, 1]]]
    mean_statistics = evaluate(env, [RandomPolicy()], episodes=2).means()
    assert (
        mean_statistics["return/0"],
        mean_statistics["return/1"],
        mean_statistics["length"],
    ) == (1, 3, 1)
    env.close()


def test_a_nested_state_is_flattened():
    env, view = make_stub_env(
        "StateMethodEnv", make_state=lambda t: {"y": (t, [2, 3]), "x": np.eye(1)}
    )
    step_env(env, 0, 0, 0)
    assert view.state.tolist() == [[1, 1, 2, 3]]


def test_the_state_after_a_truncation_includes_the_truncated_agents():
    env, view = make_stub_env("AgentListStateEnv", ending="truncation", length=1)
    step_env(env, 0, 0, 0)
    assert view.last.item()
    assert view.state.tolist() == [[1, 1, 1]]


def test_a_state_that_fails_after_a_truncation_is_refused():
    env, _ = make_stub_env(
        "StateMethodEnv", make_state=lambda t: [[0]][t], ending="truncation", length=1
    )
    with pytest.raises(MarlkitError, match=r"state\(\) raised IndexError.*use_state=false"):
        step_env(env, 0, 0, 0)


def test_samples_from_the_declared_spaces_depend_on_the_seed_only():
    def collect_rewards(seed):
        return collect_random_steps(make_stub_env("SpaceSamplingEnv")[0], 8, seed).reward.tolist()

    assert collect_rewards(0) == collect_rewards(0) != collect_rewards(1)


def test_a_state_attribute_is_not_called():
    env, view = make_stub_env("StateAttributeEnv")
    step_env(env, 4, 5, 6)
    assert view.state.tolist() == [[1, 4, 1, 5, 1, 6]]


def test_observations_flatten_as_in_gymnasium():
    space = spaces.Dict(
        z=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
        y=spaces.MultiDiscrete([2, 3], start=[1, 0]),
        x=spaces.Box(0, 1, (2, 2)),
        seed=0,
    )
    observation = space.sample()
    _, view = make_stub_env("ConstantObservationEnv", space=space, observation=observation)
    assert view.obs[0, 0].tolist() == spaces.flatten(space, observation).tolist()


def test_an_observation_beyond_the_bounds_of_a_box_is_not_clipped():
    _, view = make_stub_env("ConstantObservationEnv", space=spaces.Box(0, 1, (1,)), observation=[7])
    assert view.obs[0, 0].tolist() == [7]


@pytest.mark.parametrize(
    ("space", "observation", "message"),
    [
        (spaces.Box(0, 1, (3,)), 0.5, r"0.5 as a's observation\. Return .* Box"),
        (spaces.Box(0, 1, (3,)), np.zeros(20), r"shape \(20,\) as a's observation"),
        (spaces.Box(0, 1, (1,)), [np.nan], "nan as a's observation. Return finite"),
        (spaces.Discrete(3), -1, r"-1 as a's observation\. Return .* Discrete\(3\)"),
        (spaces.MultiDiscrete([2, 2]), [2, 0], "a's observation. Return .* MultiDiscrete"),
        (spaces.Dict(x=spaces.Discrete(2)), {"x": 0.5}, r"a's observation\['x'\]"),
        (spaces.Dict(x=spaces.Discrete(2)), {"y": 0}, r"a's observation.*entries \['x'\]"),
        (spaces.Graph(spaces.Discrete(2), None), (), "a's observation space is Graph"),
        (spaces.Sequence(spaces.Sequence(spaces.Discrete(2))), (), "space is Sequence.*fixed size"),
        (spaces.Sequence(spaces.Box(0, 1, (2,))), [[0]], r"\[0\] as an entity in a's observation"),
        (spaces.Sequence(spaces.Box(0, 1, (2,))), 3, "3 as a's observation. Return .* Sequence"),
        (spaces.Sequence(spaces.Discrete(2)), [0] * 33, "33 entities.*env.max_entities is 32"),
        (spaces.Box(0, 1, (4, 5, 3)), np.zeros((3, 4, 5)), r"\(3, 4, 5\) as a's observation"),
    ],
)
def test_an_observation_that_does_not_match_its_space_is_refused(space, observation, message):
    with pytest.raises(MarlkitError, match=message):
        make_stub_env("ConstantObservationEnv", space=space, observation=observation)


@pytest.mark.parametrize(
    ("class_name", "kwargs", "message"),
    [
        ("ReplacedOutputsEnv", {"rewards": {"b": [1, 2]}}, "b's reward. Return one number"),
        ("ReplacedOutputsEnv", {"rewards": {"b": None}}, "None as b's reward"),
        ("ReplacedOutputsEnv", {"rewards": {"c": np.inf}}, "inf as c's reward"),
        ("ReplacedOutputsEnv", {"rewards": {0: 1}}, r"the rewards.*\['a', 'b', 'c'\]"),
        ("ReplacedOutputsEnv", {"rewards": {"a": 1, "B": 1}}, r"rewards.*'b'.*\['B'\]"),
        ("ReplacedOutputsEnv", {"truncations": {"a": 0, "B": 1}}, r"truncations.*'b'.*\['B'\]"),
        ("ReplacedOutputsEnv", {"terminations": {"__all__": 0, "B": 1}}, r"terminations.*\['B'\]"),
        ("ReplacedOutputsEnv", {"observations": {"a": [0, 0], "B": 0}}, r"observations.*\['B'\]"),
        ("ReplacedOutputsEnv", {"infos": {"B": {"action_mask": [1]}}}, r"infos.*\['B'\]"),
        ("ReplacedOutputsEnv", {"infos": {"action_mask": {"a": 1, "B": 1}}}, r"mask.*\['B'\]"),
        ("ReplacedOutputsEnv", {"terminations": {"a": "no"}}, "'no' as a's termination"),
        ("ReplacedOutputsEnv", {"observations": {"a": [0, 0]}}, "b's observation. Return an"),
        ("ReplacedOutputsEnv", {"output_count": 4}, r"step\(\). Return five values"),
        ("InfoMaskEnv", {"mask": [1]}, r"a's action_mask.*sizes \[9\]"),
        ("InfoMaskEnv", {"mask": [0] + [-np.inf] * 8}, "a's action_mask. Return a 0 or 1"),
        ("InfoMaskEnv", {"mask": [0] * 9}, "a's action_mask forbids every action"),
        ("StateMethodEnv", {"make_state": lambda t: np.ones(2 - t)}, "2 elements.*use_state=false"),
        ("StateMethodEnv", {"make_state": lambda t: "text"}, r"state\(\).*use_state=false"),
    ],
)
def test_an_invalid_output_is_refused_with_its_agent_and_field(class_name, kwargs, message):
    with pytest.raises(MarlkitError, match=message):
        step_env(make_stub_env(class_name, **kwargs)[0], 0, 0, 0)
