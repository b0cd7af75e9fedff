import pytest
from hydra import compose, initialize_config_module
from hydra.utils import instantiate

from marlkit import MarlkitError, evaluate, open_policy
from marlkit_soccer import env as env_module
from marlkit_soccer.env import Soccer
from marlkit_soccer.factory import soccer

SINGLE_STRIKER_ROSTER = [{"role": "striker", "x": -7}]


def instantiate_env(game_name, *overrides):
    with initialize_config_module("marlkit_conf", version_base=None):
        config = compose(overrides=[f"+env={game_name}", *overrides])
    return instantiate(config.env, num_envs=2, _convert_="all")


def test_hydra_and_plain_python_build_the_same_game(game):
    env = instantiate_env(game, "env.ball.mass=2")
    assert env.game == Soccer(2, game, ball={"mass": 2}).game != Soccer(2, game).game
    assert "embedded simulator" in env.description


@pytest.mark.parametrize(
    ("overrides", "error_pattern"),
    [
        ({"game": "rugby"}, "game='rugby'"),
        ({"state": "rays"}, "state='rays'"),
        ({"num_envs": 1e9}, "num_envs=1000000000 needs about"),
        ({"pich": {}}, "no setting 'pich'"),
        ({"ball": {"mas": 1}}, "no setting 'ball.mas'"),
        ({"ball": {"mass": 0}}, "ball.mass=0"),
        ({"ball": {"drag": float("nan")}}, "ball.drag=nan"),
        ({"roles": {"strikr": {"forward": 2}}}, "needs the setting 'roles.strikr.actions'"),
        ({"roles": {"goalie": {"tags": ["bal"]}}}, "roles.goalie.tags.0='bal'"),
        ({"roles": {"goalie": {"sensors": ["ears"]}}}, "no sensor 'ears'"),
        ({"roster": {"blue": [{"role": "winger", "x": 0}]}}, "no role 'winger'"),
        ({"roster": {"blue": []}}, "roster.blue="),
        (
            {"roster": {"blue": SINGLE_STRIKER_ROSTER * 300}},
            "roster.blue has 300 items, and the limit is 50",
        ),
        ({"contacts": {"substeps": 10**9}}, "contacts.substeps=1000000000.* 100$"),
        ({"rays": {"sensors": {"eyes": {"angles": [0] * 10**5}}}}, "100000 items.* 1000$"),
        ({"rays": {"sensors": {"eyes": {"heights": [0] * 17}}}}, "17 items.* 16$"),
        ({"rays": {"sensors": {"eyes": {"stack": 10**9}}}}, "eyes.stack=1000000000.* 100$"),
        ({"rays": {"sensors": {"eyes": {"angles": [0] * 99, "stack": 99}}}}, "limit is 100000"),
        ({"roles": {"goalie": {"actions": [["left", "right"]] * 16}}}, "65536 comb.* 1024$"),
        ({"pitch": {"half_width": 3}}, "pitch.goal_half_width"),
        ({"pitch": {"half_length": 12}}, "pitch.goal_line"),
        ({"zones": {"planes": {"goalie": 12.9}}}, "zones.planes.goalie=12.9 makes a zone shorter"),
    ],
)
def test_an_invalid_setting_is_named_in_the_error(overrides, error_pattern):
    with pytest.raises(MarlkitError, match=error_pattern):
        soccer(**{"num_envs": 1, "game": "unity_soccer", **overrides})


def test_the_scripted_team_wins_a_customised_game():
    env = Soccer(
        32,
        roster={"blue": SINGLE_STRIKER_ROSTER * 4, "purple": SINGLE_STRIKER_ROSTER},
        pitch={"half_length": 20, "goal_line": 20, "corner": 2},
        zones={"enabled": False},
        rays={"sensors": {"eyes": {"angles": [0], "heights": [0]}}},
    )
    assert [(team.num_agents, team.obs_size) for team in env.teams] == [(4, 8), (1, 8)]
    policies = [open_policy("scripted", env, 0), open_policy("random", env, 1)]
    assert evaluate(env, policies, episodes=32).means()["win"] > 0.8
    assert env.observe()[0].obs[..., :7].sum(-1).eq(1).all()


def test_a_build_and_its_settings_are_passed_to_the_bridge(monkeypatch):
    monkeypatch.setattr("marlkit_unity.env.UnityEnv", dict)
    bridge_arguments = instantiate_env("soccer_twos", "env.build=editor", "env.unity.time_scale=5")
    assert (
        bridge_arguments["num_envs"],
        bridge_arguments["build"],
        bridge_arguments["time_scale"],
    ) == (2, "editor", 5)


def test_a_missing_build_never_falls_back_to_the_simulator(tmp_path):
    with pytest.raises(MarlkitError, match="nowhere"):
        soccer(1, "unity_soccer", build=tmp_path / "nowhere")


def test_the_pretrained_policy_is_available_only_for_compatible_games(monkeypatch, tmp_path):
    policy_path = tmp_path / "team.pt"
    monkeypatch.setattr(env_module, "PRETRAINED", policy_path)
    assert Soccer(1).pretrained_policy(0) is None
    policy_path.touch()
    assert Soccer(1, roles={"goalie": {"rewards": {"step": 0}}}).pretrained_policy(1) == policy_path
    assert Soccer(1, "soccer_twos").pretrained_policy(0) is None
    assert Soccer(1, rays={"length": 10}).pretrained_policy(0) is None
    assert Soccer(1, roster={"blue": SINGLE_STRIKER_ROSTER}).pretrained_policy(0) is None
