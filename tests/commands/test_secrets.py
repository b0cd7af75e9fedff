"""Values from `${oc.env:...}` are used, but not stored."""

import json
import shutil
from pathlib import Path

import pytest
from omegaconf import OmegaConf

from marlkit.commands.interpolation import resolve_interpolations
from marlkit.storage.redaction import redact_secrets, set_secrets
from marlkit.storage.run_directory import read_summary
from runs import MATRIX, SOCCER, get_stub_env_overrides, read_wandb_runs

SECRET = "s3cr3t-t0ken"
FIXTURES_DIRECTORY = Path(__file__).parents[1] / "fixtures/format_1"


@pytest.fixture(autouse=True)
def secret_variable(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.setenv("SIZE", "37")
    yield
    set_secrets({})


def find_leaks(directory, secret):
    return [
        path
        for path in directory.rglob("*")
        if secret in path.name or (path.is_file() and secret.encode() in path.read_bytes())
    ]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("${oc.env:TOKEN}", "${oc.env:TOKEN}"),
        ("${oc.env:TOKEN,default}", "${oc.env:TOKEN}"),
        ("${oc.env:UNSET_VARIABLE,default}", "default"),
        ("${user}:${auth.token}", "ada:${oc.env:TOKEN}"),
        ("${oc.select:auth.token}", "${oc.env:TOKEN}"),
        ("${auth}", {"token": "${oc.env:TOKEN}"}),
        (["${user}", "${auth.token}"], ["ada", "${oc.env:TOKEN}"]),
        ("${size}", "${oc.decode:${oc.env:SIZE}}"),
    ],
)
def test_only_environment_variables_stay_unresolved(expression, expected):
    referenced_values = {"user": "ada", "auth": {"token": "${oc.env:TOKEN}"}}
    config = OmegaConf.create(
        referenced_values | {"size": "${oc.decode:${oc.env:SIZE}}", "x": expression}
    )
    stored_config = resolve_interpolations(config)
    assert OmegaConf.to_container(stored_config)["x"] == expected
    assert OmegaConf.to_object(stored_config) == OmegaConf.to_object(config)


def test_redaction_covers_escaped_values_and_skips_longer_numbers():
    secret_value = "back\\slash'"
    set_secrets({"KEY": secret_value, "SEED": "1"})
    redacted_text = redact_secrets(f"x{secret_value} {secret_value!r} seed=1 step=151")
    assert redacted_text == 'x${oc.env:KEY} "${oc.env:KEY}" seed=${oc.env:SEED} step=151'


def test_a_sweep_stores_no_secret_and_its_run_reads_the_variable_again(
    marlkit, run_failing_command, tmp_path, monkeypatch
):
    (tmp_path / "token_env.py").write_text(
        "from stub_envs import FixedHorizonEnv\n"
        "def make_env(num_envs, token, valid):\n"
        "    if not valid or not token.endswith('t0ken'):\n"
        "        raise ValueError(f'Rejected {token!r}')\n"
        "    return FixedHorizonEnv(num_envs)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    env_overrides = [
        *get_stub_env_overrides("FixedHorizonEnv")[1:],
        "env._target_=token_env.make_env",
        "+env.valid=true,false",
    ]
    token_override = "+env.token='${oc.env:TOKEN}','Bearer ${oc.env:TOKEN}'"
    overrides = [*MATRIX, "tracker=wandb", "steps=64", "hydra.sweep.dir=sweep"]
    message = run_failing_command("-m", *overrides, *env_overrides, token_override)
    assert "Rejected '${oc.env:TOKEN}'" in message

    job_directory, _, failed_job_directory, _ = sorted((tmp_path / "sweep").glob("[0-9]*"))
    assert read_summary(failed_job_directory)["error"] == "Rejected '${oc.env:TOKEN}'"
    assert "${oc.env:TOKEN}" in str(next(read_wandb_runs(job_directory))[0].config)
    marlkit("resume", job_directory, "steps=128", "tracker=none")
    marlkit("report", "sweep")
    assert find_leaks(tmp_path, SECRET) == []

    assert json.loads(marlkit("evaluate", job_directory, "episodes=2", "--json"))["return"] == 1
    monkeypatch.delenv("TOKEN")
    assert "'TOKEN' not found" in run_failing_command("evaluate", job_directory)


def test_an_opponents_path_from_a_variable_is_not_stored(marlkit, tmp_path):
    checkpoint_path = shutil.copy(
        FIXTURES_DIRECTORY / "soccer_self_play/checkpoints/best.pt", tmp_path / SECRET
    )
    opponent_overrides = ["opponent=frozen", "opponent.policy=${oc.env:TOKEN}"]
    marlkit(*SOCCER, *opponent_overrides, "steps=128", "hydra.run.dir=run")
    assert find_leaks(tmp_path / "run", SECRET) == []
    checkpoint_path.unlink()
    assert "win" in marlkit("evaluate", "run", "episodes=1")


def test_a_traceback_contains_no_secret(marlkit, monkeypatch):
    def raise_with_secret(argv):
        set_secrets({"TOKEN": SECRET})
        raise RuntimeError(f"401 for token {SECRET}")

    monkeypatch.setattr("marlkit.commands.main.dispatch_command", raise_with_secret)
    with pytest.raises(SystemExit, match=r"RuntimeError: 401 for token \$\{oc.env:TOKEN\}"):
        marlkit()
