import json
import os
import time
from pathlib import Path

import pytest
import wandb

from marlkit_wandb import connection
from marlkit_wandb.tracker import WandbTracker
from runs import read_wandb_runs
from trackers.mock_wandb import serve_wandb

API_KEY = "a" * 40


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A mock server, set as `base_url` in W&B's workspace settings. No credentials or mode."""
    wandb.teardown()  # W&B reads its settings once per process
    for variable_name in [
        variable_name for variable_name in os.environ if variable_name.startswith("WANDB_")
    ]:
        monkeypatch.delenv(variable_name)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for variable_name in ("HOME", "USERPROFILE", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(variable_name, str(tmp_path))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").mkdir()
    with serve_wandb() as server:
        write_settings(tmp_path, base_url=server.url)
        yield server
        wandb.teardown()


def write_settings(directory, **settings):
    path = directory / "wandb/settings"
    path.parent.mkdir(exist_ok=True)
    existing_text = path.read_text() if path.exists() else "[default]\n"
    path.write_text(
        existing_text + "".join(f"{name} = {value}\n" for name, value in settings.items())
    )


def log_in(directory, host):
    (directory / "netrc").write_text(f"machine {host}\n  login user\n  password {API_KEY}\n")


def log_one_row(directory):
    tracker = WandbTracker(directory / "run", config={"seed": 3})
    tracker.log({"return": 1.5}, step=64)
    tracker.close()
    return tracker


def read_offline_rows(directory):
    wandb.teardown()  # waits for W&B's service to close its files
    ((run_record, rows, exit_codes),) = read_wandb_runs(directory / "run")
    assert exit_codes == [0]
    return run_record.run_id, [(row["step"], row["return"]) for row in rows]


def test_host_entity_and_project_come_from_wandbs_settings(server, tmp_path):
    write_settings(tmp_path, entity="my-team", project="my-project")
    log_in(tmp_path, server.url.removeprefix("http://"))
    tracker = log_one_row(tmp_path)
    assert f"project my-project at {server.url}" in tracker.description
    stream_path = f"/files/my-team/my-project/{tracker.run_id}/file_stream"
    streamed_files = [
        json.loads(body).get("files", {}) for path, body in server.requests if path == stream_path
    ]
    (history_line,) = [
        history_line
        for files_by_name in streamed_files
        for history_line in files_by_name.get("wandb-history.jsonl", {}).get("content", [])
    ]
    assert json.loads(history_line).items() >= {"return": 1.5, "step": 64}.items()


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandbs_own_mode_prevents_uploads_despite_credentials(server, tmp_path, monkeypatch, mode):
    write_settings(tmp_path, mode=mode)  # as `wandb offline` and `wandb disabled` do
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    tracker = log_one_row(tmp_path)
    if mode == "offline":
        assert read_offline_rows(tmp_path) == (tracker.run_id, [(64, 1.5)])
    else:
        assert not list((tmp_path / "run").iterdir())
    assert server.requests == []


@pytest.mark.parametrize(
    ("host", "expected_mode"),
    [("api.forge.coreweave.com", "online"), ("api.wandb.ai", "online"), ("other.test", "offline")],
)
def test_only_a_login_for_the_configured_host_selects_online_mode(
    server, tmp_path, host, expected_mode
):
    (tmp_path / "wandb/settings").unlink()  # the default host; choosing a mode sends no request
    log_in(tmp_path, host)
    assert connection.choose_mode() == expected_mode


@pytest.mark.parametrize("status_code", [503, 401, None])
def test_an_unavailable_server_gives_an_offline_run(
    server, tmp_path, monkeypatch, capsys, status_code
):
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    monkeypatch.setitem(connection._DEFAULT_TIMEOUTS, "init_timeout", 1.0)
    server.status = status_code
    start_time = time.monotonic()
    tracker = log_one_row(tmp_path)
    assert read_offline_rows(tmp_path) == (tracker.run_id, [(64, 1.5)])
    assert time.monotonic() - start_time < 60  # W&B's own timeout is 90 s
    (wandb_run_directory,) = (tmp_path / "run/wandb").glob("offline-run-*")
    assert f'wandb sync "{wandb_run_directory}"' in capsys.readouterr().err


def test_an_outage_during_the_run_does_not_block_close(server, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_API_KEY", API_KEY)
    monkeypatch.setitem(connection._DEFAULT_TIMEOUTS, "finish_timeout", 1.0)
    tracker = WandbTracker(tmp_path / "run")
    tracker.log({"return": 1.5}, step=64)
    tracker._run.result()
    server.status = 503
    tracker.close()
    (wandb_run_directory,) = (tmp_path / "run/wandb").glob("run-*")
    assert f'wandb sync --include-online "{wandb_run_directory}"' in capsys.readouterr().err


def test_a_relative_directory_works_after_a_change_of_working_directory(server, tmp_path):
    wandb.setup()  # W&B's service keeps the working directory that it started in
    (tmp_path / "other/run").mkdir(parents=True)
    os.chdir(tmp_path / "other")
    tracker = log_one_row(Path())
    assert read_offline_rows(tmp_path / "other") == (tracker.run_id, [(64, 1.5)])
