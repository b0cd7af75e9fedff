"""Opening runs that another user trained, or whose config was edited."""

import shutil
import sys
from pathlib import Path

import pytest
import yaml

from marlkit.storage.plugin_components import find_plugin_components
from marlkit.storage.run_directory import read_summary
from runs import MATRIX

FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures/format_1"
CUSTOM_ENV_OVERRIDES = ["env._target_=user_module.Game", "steps=100", "hydra.run.dir=run"]
USER_MODULE_SOURCE = """
from marlkit_envs.matrix import MatrixGame

class Game(MatrixGame):
    pass
"""


@pytest.fixture(autouse=True)
def user_module(tmp_path, monkeypatch):
    """An importable module that no plugin provides."""
    (tmp_path / "user_module.py").write_text(USER_MODULE_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("user_module", None)


@pytest.fixture
def copy_foreign_run(tmp_path):
    """A function that copies a stored run to `run`, with values replaced by dotted key."""

    def copy_run(config_changes, fixture_name="matrix_wandb"):
        path = shutil.copytree(FIXTURES_DIRECTORY / fixture_name, tmp_path / "run") / "config.yaml"
        config = yaml.safe_load(path.read_text())
        for dotted_key, value in config_changes.items():
            *parent_keys, leaf_key = dotted_key.split(".")
            node = config
            for parent_key in parent_keys:
                node = node[parent_key]
            node[leaf_key] = value
        path.write_text(yaml.safe_dump(config, sort_keys=False))

    return copy_run


def make_adapter_changes(class_path, **settings):
    return {"env": {"_target_": f"marlkit_envs.{class_path}", **settings}}


@pytest.mark.parametrize(
    ("config_changes", "expected"),
    [
        ({"env._target_": "user_module.Game"}, "env._target_=user_module.Game"),
        ({"env.game": [{"_target_": "user_module.Game"}]}, "env.game.0._target_=user_module"),
        ({"opponent._target_": "marlkit_envs.loading.resolve"}, "loading.resolve"),
        ({"env._target_": "marlkit_envs.matrix.torch.load"}, "matrix.torch.load"),
        ({"env.game": {"_target_": "marlkit_wandb.tracker.WandbTracker"}}, "WandbTracker"),
        ({"env._args_": [1]}, "env._args_=[1]"),
        ({"env.game": "${oc.env:GAME}"}, "read the environment for env.game=${oc.env:GAME}"),
        ({"team": "${oc.decode:'0'}"}, "resolve team="),
        ({"env": "${learner}"}, "resolve env="),
        (make_adapter_changes("python_envs.PettingZoo", id="user_module"), "env.id=user_module"),
        (
            make_adapter_changes("python_envs.Gymnasium", id="user_module:A-v0"),
            "env.id=user_module",
        ),
        (make_adapter_changes("vmas_env.Vmas", id="user_module:Game"), "env.id=user_module"),
        (make_adapter_changes("python_envs.Gymnasium", kwargs={"a": None}), "env.kwargs.a=None"),
        ({"env": {"_target_": "marlkit_unity.env.UnityEnv", "build": "a"}}, "env.build=a"),
        ({"env._target_": "a\x1b[2J"}, r"a\x1b[2J"),
    ],
)
def test_the_refusal_names_the_unsafe_setting(
    run_failing_command, copy_foreign_run, config_changes, expected
):
    copy_foreign_run(config_changes)
    message = run_failing_command("evaluate", "run")
    assert expected in message and "--trust" in message
    assert "user_module" not in sys.modules


@pytest.mark.parametrize(
    "command_line",
    ["evaluate run/checkpoints/best.pt", "watch run", "tournament random run", "resume run"],
)
def test_every_command_checks_the_config(run_failing_command, copy_foreign_run, command_line):
    copy_foreign_run({"env._target_": "user_module.Game"})
    assert "--trust" in run_failing_command(*command_line.split())
    assert "user_module" not in sys.modules


def test_only_the_settings_that_a_command_uses_are_checked(
    marlkit, run_failing_command, copy_foreign_run
):
    copy_foreign_run({"tracker.entity": "author", "learner.gamma": "${oc.env:UNSET_VARIABLE}"})
    assert "return" in marlkit("evaluate", "run", "episodes=2")
    assert "tracker.entity=author" in run_failing_command("resume", "run", "steps=700")
    message = run_failing_command("resume", "run", "steps=700", "tracker=none")
    assert "learner.gamma" in message and "entity" not in message


def test_watch_checks_the_learner_config_when_building_the_learner(
    run_failing_command, copy_foreign_run
):
    copy_foreign_run({"critic._target_": "user_module.Game"}, "soccer_self_play")
    assert "--trust" in run_failing_command("watch", "run", "--credit")
    assert "user_module" not in sys.modules


def test_an_override_exempts_only_the_value_that_it_replaces(
    marlkit, run_failing_command, copy_foreign_run
):
    config_changes = {
        "env.build": "stored_build",
        "env.unity.arguments": ["-x"],
        "team": "${oc.env:UNSET}",
    }
    copy_foreign_run(config_changes, "soccer_self_play")
    for unity_override in ([], ["env.unity={}"], ["env.unity={window: false}"]):
        message = run_failing_command(
            "evaluate", "run", "env.build=override_build", "team=0", *unity_override
        )
        assert "env.unity.arguments.0=-x" in message and "stored_build" not in message
    overrides = ["env.build=null", "env.unity.arguments=[]", "team=0", "episodes=1"]
    assert "win" in marlkit("evaluate", "run", *overrides)


def test_a_third_party_component_declares_its_unsafe_settings(
    run_failing_command, copy_foreign_run, monkeypatch
):
    monkeypatch.setattr(
        "marlkit_envs.matrix.MatrixGame.unsafe_settings", ("options.script",), raising=False
    )
    copy_foreign_run({"env.options": {"script": "setup.py", "size": 2}})
    message = run_failing_command("evaluate", "run")
    assert "env.options.script=setup.py" in message and "size" not in message


def test_a_library_function_in_a_plugins_yaml_is_not_a_plugin_component(tmp_path, monkeypatch):
    (tmp_path / "env").mkdir()
    (tmp_path / "env/a.yaml").write_text("_target_: marlkit_envs.A\ndata: {_target_: torch.load}")
    monkeypatch.setattr("marlkit.storage.plugin_components.files", lambda package: tmp_path)
    assert list(find_plugin_components.__wrapped__()) == [("env", "marlkit_envs.A")]


def test_own_runs_need_no_trust_flag_until_their_config_changes(
    marlkit, run_failing_command, tmp_path
):
    marlkit(*MATRIX, *CUSTOM_ENV_OVERRIDES)
    config_path = shutil.move(tmp_path / "run", tmp_path / "moved") / "config.yaml"
    config_path.write_text(
        f"# A note\n{config_path.read_text()}", encoding="utf-8-sig", newline="\r\n"
    )
    marlkit("resume", "moved", "steps=200")
    assert "return" in marlkit("evaluate", "moved", "episodes=2")
    config_path.write_text(config_path.read_text().replace("climbing", "penalty"))
    assert "has changed since" in run_failing_command("evaluate", "moved")


def test_trust_lasts_for_one_command_unless_the_user_trains_the_run(
    marlkit, run_failing_command, switch_user
):
    marlkit(*MATRIX, *CUSTOM_ENV_OVERRIDES)
    switch_user()
    assert "return" in marlkit("evaluate", "run", "episodes=2", "--trust")
    assert "--trust" in run_failing_command("evaluate", "run")
    marlkit("resume", "run", "--trust", "steps=200")
    assert "return" in marlkit("evaluate", "run", "episodes=2")


def test_training_needs_no_writable_state_directory(marlkit, tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    marlkit(*MATRIX, *CUSTOM_ENV_OVERRIDES)
    assert read_summary(tmp_path / "run")["status"] == "finished"
    assert "may need --trust" in capsys.readouterr().err


def test_resuming_a_finished_run_with_trust_marks_the_run_as_trusted(
    marlkit, run_failing_command, switch_user
):
    marlkit(*MATRIX, *CUSTOM_ENV_OVERRIDES)
    switch_user()
    assert "--trust" in run_failing_command("evaluate", "run", "episodes=2")
    assert "already finished" in marlkit("resume", "run", "--trust")
    assert "2 episodes" in marlkit("evaluate", "run", "episodes=2")
