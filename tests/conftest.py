import os
import sys
from pathlib import Path

import pytest
from hydra.core.utils import setup_globals

from marlkit.commands.main import main
from marlkit.training.recorder import Recorder

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", ORT_DISABLE_TELEMETRY="1")


@pytest.fixture(autouse=True, scope="session")
def single_torch_thread():
    import torch

    torch.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def session_state_directory(tmp_path_factory):
    """Keep the trust records of module-scoped fixtures and subprocesses out of the user's home."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True, scope="session")
def write_curves():
    """Skip rendering curves.png, which takes longer than a small run. Yield the real method."""
    original_method = Recorder.write_curves
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(Recorder, "write_curves", lambda self: None)
        yield original_method


@pytest.fixture
def switch_user(tmp_path_factory, monkeypatch):
    """A function that switches to empty trust records, so that earlier runs are untrusted."""
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


@pytest.fixture(scope="session")
def unity_assets():
    """The directory of Unity's reference policies and recordings, outside the repository."""
    if "MARLKIT_UNITY_ASSETS" not in os.environ:
        pytest.skip("MARLKIT_UNITY_ASSETS is not set")
    return Path(os.environ["MARLKIT_UNITY_ASSETS"]).resolve()


@pytest.fixture
def marlkit(tmp_path, monkeypatch, capsys):
    """Run a command line in this process, from an empty directory. Return its standard output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HYDRA_FULL_ERROR", "1")
    setup_globals()

    def run_command(*argv):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["marlkit", *map(str, argv)])
        main()
        output, error_output = capsys.readouterr()
        sys.stderr.write(error_output)  # so that the test can read it from `capsys`
        return output

    return run_command


@pytest.fixture
def run_failing_command(marlkit):
    """Run a command line that must fail, and return its message."""

    def get_error_message(*argv):
        with pytest.raises(SystemExit) as exit_info:
            marlkit(*argv)
        assert str(exit_info.value.code).startswith("Error: ")
        return exit_info.value.code

    return get_error_message
