"""Loading and running ML-Agents ONNX files."""

import pytest
import torch
from torch import nn

from marlkit import (
    EntitySensor,
    ImageSensor,
    MarlkitError,
    Role,
    TeamSpec,
    TimeStep,
    evaluate,
    open_policy,
)
from marlkit.runtime.precision import use_precision
from marlkit_unity import marlkit_load_policy
from stub_envs import FixedHorizonEnv
from unity.onnx_runtime import BATCH, UnityRuntime, assert_matches_outputs, make_random_view

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)

STRIKER_2019, GOALIE_2019 = Role("striker", (112,), (7,)), Role("goalie", (112,), (5,))
WALKER = Role("Walker", (4, 3), (3, 2))
SPOTTER = Role("Spotter", (4, ImageSensor(2, 5, 7)), (), 2)
UNITY_POLICIES = [
    ("2019/Striker", STRIKER_2019),
    ("2019/Goalie", GOALIE_2019),
    ("today/SoccerTwos", Role("SoccerTwos", (264, 72), (3, 3, 3))),
    ("today/Striker", Role("Striker", (231, 63), (3, 3, 3))),
    ("today/Goalie", Role("Goalie", (738,), (3, 3, 3))),
]
EXAMPLE_ROLES = {
    role.name: role
    for role in (
        Role("3DBall", (8,), (), 2),
        Role("Visual3DBall", (ImageSensor(12, 84, 84),), (), 2),
        Role("GridFoodCollector", (ImageSensor(5, 40, 40),), (2,), 3),
        Role("PushBlockCollab", (ImageSensor(6, 20, 20), 10), (7,)),
        Role("Sorter", (EntitySensor(20, 23), 10, 8), (3, 3, 3)),
        Role("hybrid0vis8vec_2c_2_3d_v2_0", (8,), (2, 3), 2),
    )
}
UNITY_POLICIES += [(f"examples/{name}", role) for name, role in EXAMPLE_ROLES.items()]


class Actor(nn.Module):
    """ML-Agents' actor architecture: normalised inputs, swish, an LSTM and masked heads."""

    def __init__(self, recurrent, activation=lambda z: z * z.sigmoid()):
        super().__init__()
        self.register_buffer("mean", torch.randn(7))
        self.register_buffer("variance", torch.rand(7))
        self.body, self.activation = nn.Linear(7, 8), activation
        self.lstm = nn.LSTM(8, 8, batch_first=True) if recurrent else None
        self.heads = nn.ModuleList([nn.Linear(8, 3), nn.Linear(8, 2)])

    def forward(self, obs_0, obs_1, masks, memory):
        x = torch.cat([obs_0, obs_1], dim=1)
        x = self.activation(self.body(((x - self.mean) / (self.variance / 9).sqrt()).clamp(-5, 5)))
        next_memory = []
        if self.lstm:
            memory = memory.transpose(0, 1)
            x, lstm_state = self.lstm(x.reshape(-1, 1, 8), (memory[:, :, :8], memory[:, :, 8:]))
            x, next_memory = x.reshape(-1, 8), [torch.cat(lstm_state, dim=-1).transpose(0, 1)]
        samples = [
            torch.multinomial((head(x) * mask - 1e8 * (-1.0 * mask + 1.0)).softmax(-1), 1)
            for head, mask in zip(self.heads, (masks[:, :3], masks[:, 3:]), strict=True)
        ]
        return torch.cat(samples, dim=1), *next_memory


class VisualActor(nn.Module):
    """A continuous actor with the layers of ML-Agents' ResNet encoder, and a conditional std."""

    def __init__(self, squash):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1), nn.MaxPool2d(3, 2), nn.Flatten(), nn.Linear(24, 3)
        )
        self.mean, self.log_std, self.squash = nn.Linear(7, 2), nn.Linear(7, 2), squash

    def forward(self, vector, image):
        x = torch.cat([vector, self.encoder(image)], dim=1)
        mean = self.mean(x)
        return self.squash(mean + torch.randn_like(mean) * self.log_std(x).exp())


class ActionSumEnv(FixedHorizonEnv):
    """One agent with a constant view. Its reward is the sum of its action's entries."""

    def __init__(self, role):
        super().__init__(BATCH, horizon=2)
        self.teams = (TeamSpec((role,)),)
        self.fields = list(make_random_view(self.teams[0], sparse=True)[0])

    def write_view(self, view, action, team):
        if self.step_count:
            discrete, continuous = self.teams[0].split_action(action)
            assert view.legal.gather(2, discrete[..., None]).all()
            assert (continuous.abs() <= 1).all()
            view.reward.copy_(discrete + continuous.sum(2))


def write_model(path, module, input_shapes, output_names):
    torch.onnx.export(
        module,
        tuple(torch.ones(1, *shape) for shape in input_shapes.values()),
        path,
        input_names=list(input_shapes),
        output_names=output_names,
        dynamic_axes={name: {0: "batch"} for name in input_shapes},
        opset_version=9,
        dynamo=False,
    )
    return path


def write_actor(path, recurrent=False, **settings):
    torch.manual_seed(0)
    input_shapes = {"obs_0": [4], "obs_1": [3], "action_masks": [5], "recurrent_in": [1, 16]}
    output_names = ["discrete_actions", "recurrent_out"][: 1 + recurrent]
    return write_model(path, Actor(recurrent, **settings), input_shapes, output_names)


def write_visual_actor(path, squash=lambda x: x.clamp(-3, 3) / 3, input_names=("obs_0", "obs_1")):
    torch.manual_seed(0)
    input_shapes = dict(zip(input_names, [[4], [2, 5, 7]], strict=True))
    return write_model(path, VisualActor(squash), input_shapes, ["continuous_actions"])


def run_policy(path, team, view):
    policy = marlkit_load_policy(path, team)
    memory = torch.zeros(BATCH, team.num_agents, policy.memory_size)
    return policy(view, team.make_null_action(BATCH), memory)[0]


def assert_matches_onnxruntime(path, role, per_branch=False):
    team = TeamSpec((role,), per_branch=per_branch)
    policy, runtime = marlkit_load_policy(path, team), UnityRuntime(path, role)
    tolerances = {"fp32": 1e-4, "bf16": 0.05}
    memories = dict.fromkeys(tolerances, torch.zeros(BATCH, 1, policy.memory_size))
    for step in range(3):
        view, (masks,) = make_random_view(team, step, sparse=True)
        outputs = runtime.run(view.obs[:, 0], masks)
        for precision, tolerance in tolerances.items():
            with use_precision(precision):
                parameters, memories[precision] = policy(
                    view, team.make_null_action(BATCH), memories[precision]
                )
            assert_matches_outputs(parameters[:, 0], outputs, team, role, tolerance)
            assert not parameters[..., : team.num_actions][~view.legal].any()


@pytest.mark.parametrize(("policy_name", "role"), UNITY_POLICIES)
def test_unitys_files_match_onnxruntime(unity_assets, policy_name, role):
    assert_matches_onnxruntime(unity_assets / "policies" / f"{policy_name}.onnx", role)


@pytest.mark.parametrize("role_name", EXAMPLE_ROLES)
def test_an_example_file_samples_legal_actions_from_the_seed(unity_assets, role_name):
    env = ActionSumEnv(EXAMPLE_ROLES[role_name])
    policy = open_policy(unity_assets / "policies" / "examples" / f"{role_name}.onnx", env, 0)
    returns, same_seed_returns, other_seed_returns = (
        evaluate(env, [policy], BATCH, seed).columns["return"].tolist() for seed in (0, 0, 1)
    )
    assert returns == same_seed_returns != other_seed_returns


@pytest.mark.parametrize(("recurrent", "per_branch"), [(False, True), (True, False)])
def test_normalised_and_recurrent_files_match_onnxruntime(tmp_path, recurrent, per_branch):
    path = write_actor(tmp_path / "Walker.onnx", recurrent)
    assert_matches_onnxruntime(path, WALKER, per_branch)


def test_a_visual_continuous_file_matches_onnxruntime(tmp_path):
    assert_matches_onnxruntime(write_visual_actor(tmp_path / "Spotter.onnx"), SPOTTER)


def test_a_legacy_file_concatenates_the_vectors_on_both_sides_of_an_image(tmp_path):
    team = TeamSpec((SPOTTER,))
    view, _ = make_random_view(team)
    expected = run_policy(write_visual_actor(tmp_path / "current.onnx"), team, view)
    legacy_names = ["vector_observation", "visual_observation_0"]
    path = write_visual_actor(tmp_path / "legacy.onnx", input_names=legacy_names)
    interleaved_team = TeamSpec((Role("Spotter", (1, ImageSensor(2, 5, 7), 3), (), 2),))
    vector, image = view.obs.split([4, 70], -1)
    view = view._replace(obs=torch.cat([vector[..., :1], image, vector[..., 1:]], -1))
    assert torch.equal(run_policy(path, interleaved_team, view), expected)


def test_a_directory_supplies_a_file_per_role_with_padding(unity_assets):
    directory, team = unity_assets / "policies" / "2019", TeamSpec((STRIKER_2019, GOALIE_2019) * 2)
    view = TimeStep.allocate(team, BATCH)._replace(obs=make_random_view(team, sparse=True)[0].obs)
    view.legal[0] = False
    probs = run_policy(directory, team, view)
    goalie_team = TeamSpec((GOALIE_2019,) * 2)
    goalie_view = TimeStep.allocate(goalie_team, BATCH)._replace(obs=view.obs[:, 1::2])
    goalie_probs = run_policy(directory / "Goalie.onnx", goalie_team, goalie_view)
    torch.testing.assert_close(probs[1:, 1::2, :5], goalie_probs[1:])
    assert not probs[:, 1::2, 5:].any()
    assert probs.isfinite().all()
    with use_precision("bf16"):
        torch.testing.assert_close(run_policy(directory, team, view), probs, atol=0.05, rtol=0)


def test_a_single_file_loads_for_a_single_role_regardless_of_name(tmp_path):
    write_actor(tmp_path / "Other.onnx")
    assert marlkit_load_policy(tmp_path, TeamSpec((WALKER,))).memory_size == 0


def test_other_formats_return_none(tmp_path):
    (tmp_path / "team.pt").touch()
    assert marlkit_load_policy(tmp_path, TeamSpec((WALKER,))) is None
    assert marlkit_load_policy(tmp_path / "team.pt", TeamSpec((WALKER,))) is None


@pytest.mark.parametrize(
    ("role", "error_pattern"),
    [
        (Role("Walker", (9,), (3, 2)), "7 observations, 3x2 actions, but Walker has 9 obs"),
        (Role("Walker", (7,), (2, 3)), "3x2 actions, but Walker has 7 observations, 2x3"),
        (Role("Walker", (7,), (3, 2), 1), "but Walker has 7 observations, 1 continuous and 3x2"),
        (Role("Walker", (EntitySensor(7, 1),), (3, 2)), "but Walker has .* including EntitySensor"),
        (Role("Runner", (7,), (3, 2)), "no Runner.onnx, only Spare.onnx, Walker.onnx"),
    ],
)
def test_a_shape_mismatch_reports_both_shapes(tmp_path, role, error_pattern):
    write_actor(tmp_path / "Walker.onnx")
    (tmp_path / "Spare.onnx").touch()
    with pytest.raises(MarlkitError, match=error_pattern):
        marlkit_load_policy(tmp_path, TeamSpec((role,)))


def test_an_unsupported_operator_is_named_before_training(tmp_path, run_failing_command):
    path = write_actor(tmp_path / "Walker.onnx", activation=torch.sin)
    message = run_failing_command(
        "env=soccer_twos", "num_envs=2", "opponent=frozen", f"opponent.policy={path}"
    )
    assert "Walker.onnx: it uses the operator Sin" in message
    assert not list(tmp_path.rglob("*.pt"))


@pytest.mark.parametrize(
    ("settings", "error_pattern"),
    [
        ({"squash": torch.tanh}, "operator Tanh, but only a clipped Gaussian"),
        ({"squash": lambda x: x.clamp(-3, 3)}, r"lie in \[-3.0, 3.0\]"),
        ({"input_names": ["obs_0", "depth"]}, "input 'depth' of shape"),
    ],
)
def test_an_unsupported_distribution_or_input_is_named(tmp_path, settings, error_pattern):
    path = write_visual_actor(tmp_path / "Spotter.onnx", **settings)
    with pytest.raises(MarlkitError, match=error_pattern):
        marlkit_load_policy(path, TeamSpec((SPOTTER,)))


@pytest.mark.parametrize(
    ("content", "error_pattern"), [(b"junk", "corrupt"), (b"", "not an ML-Agents")]
)
def test_a_file_that_is_not_a_policy_is_refused(tmp_path, content, error_pattern):
    (tmp_path / "Walker.onnx").write_bytes(content)
    with pytest.raises(MarlkitError, match=error_pattern):
        marlkit_load_policy(tmp_path, TeamSpec((WALKER,)))
