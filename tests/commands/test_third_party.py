"""Third-party implementations, as a package or as standalone files, with no edit to marlkit."""

import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from marlkit.storage import checkpoints

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "marlkit-rendezvous"
SMALL_RUN_OVERRIDES = [
    "tracker=none",
    "threads=1",
    "num_envs=64",
    "network=mlp",
    "network.width=32",
]


def run_python(*argv, cwd, site_directories=()):
    python_path = [*map(str, site_directories), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(python_path), "COLUMNS": "200"}
    return subprocess.run(
        [sys.executable, *map(str, argv)], cwd=cwd, env=environment, capture_output=True, text=True
    )


def get_stdout(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def example_site(tmp_path_factory):
    """A directory into which pip has installed the example."""
    root_directory = tmp_path_factory.mktemp("example")
    source_directory = shutil.copytree(EXAMPLE_DIRECTORY, root_directory / "source")
    offline_flags = [
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--disable-pip-version-check",
    ]
    get_stdout(
        run_python(
            "-m",
            "pip",
            "install",
            *offline_flags,
            "--target",
            "site",
            source_directory,
            cwd=root_directory,
        )
    )
    return root_directory / "site"


def write_plugin_package(site_directory, package_name, source_code):
    """Write the files that pip would install for a plugin package called `package_name`."""
    metadata_directory = site_directory / f"{package_name}-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text(
        f"Metadata-Version: 2.1\nName: {package_name}\nVersion: 1.0\n"
    )
    (metadata_directory / "entry_points.txt").write_text(
        f"[marlkit]\n{package_name} = {package_name}\n"
    )
    (site_directory / package_name).mkdir()
    (site_directory / package_name / "__init__.py").write_text(source_code)


def test_an_installed_plugin_is_swept_from_any_directory_and_learns(example_site, tmp_path):
    sweep_arguments = [
        "-m",
        "env=rendezvous",
        "learner=a2c",
        "env.cells=6,7",
        "hydra.sweep.dir=sweep",
    ]
    training_overrides = ["steps=60_000", "episodes=200", "learner.learning_rate=0.01"]
    get_stdout(
        run_python(
            "-m",
            "marlkit",
            *sweep_arguments,
            *training_overrides,
            *SMALL_RUN_OVERRIDES,
            cwd=tmp_path,
            site_directories=[example_site],
        )
    )
    summaries = [json.loads(path.read_text()) for path in tmp_path.glob("sweep/*/summary.json")]
    assert len(summaries) == 2
    assert all(
        summary["evaluation"]["met"] > 0.8 for summary in summaries
    )  # a random policy scores 0.2


def test_a_plugins_network_trains_and_needs_no_trust(example_site, tmp_path):
    overrides = ["env=rendezvous", "network=attention", "tracker=none", "threads=1", "num_envs=8"]
    overrides += ["steps=200", "episodes=2", "hydra.run.dir=run"]
    script_source = (
        "import os; from marlkit.commands.main import dispatch_command\n"
        f"dispatch_command({overrides!r})\n"
        f"os.environ['XDG_STATE_HOME'] = {str(tmp_path / 'other_user')!r}\n"
        "dispatch_command(['evaluate', 'run', 'episodes=2', '--json'])"
    )
    result = run_python("-c", script_source, cwd=tmp_path, site_directories=[example_site])
    assert "met" in json.loads(get_stdout(result).splitlines()[-1])
    weights = checkpoints.read_latest(tmp_path / "run")["network"]["weights"]
    assert any("attention" in parameter_name for parameter_name in weights)


def test_the_example_passes_its_own_tests(example_site, monkeypatch):
    monkeypatch.syspath_prepend(example_site)
    module_globals = runpy.run_path(str(EXAMPLE_DIRECTORY / "tests" / "test_rendezvous.py"))
    test_functions = [value for name, value in module_globals.items() if name.startswith("test_")]
    assert len(test_functions) == 5
    for test_function in test_functions:
        test_function()


def test_a_plugin_that_fails_to_import_is_named_and_other_plugins_load(example_site, tmp_path):
    write_plugin_package(tmp_path / "site", "broken_plugin", "import a_missing_dependency")
    result = run_python(
        "-m", "marlkit", "plugins", cwd=tmp_path, site_directories=[example_site, "site"]
    )
    table_rows = [line.split()[:3] for line in get_stdout(result).splitlines()]
    assert ["env", "rendezvous", "marlkit-rendezvous"] in table_rows
    assert ["learner", "coma", "marlkit"] in table_rows
    assert "broken_plugin" in result.stderr
    assert "a_missing_dependency" in result.stderr


def test_two_plugins_that_provide_the_same_choice_are_both_named(example_site, tmp_path):
    hook_source = (
        "from marlkit import hookimpl\n@hookimpl\ndef marlkit_config_package(): return __name__"
    )
    write_plugin_package(tmp_path / "site", "duplicate_plugin", hook_source)
    shutil.copytree(
        example_site / "marlkit_rendezvous/conf/env", tmp_path / "site/duplicate_plugin/env"
    )
    result = run_python(
        "-m", "marlkit", "env=rendezvous", cwd=tmp_path, site_directories=[example_site, "site"]
    )
    assert result.returncode != 0
    assert "Traceback" not in result.stderr
    for expected_text in ("env/rendezvous", "duplicate_plugin", "marlkit-rendezvous"):
        assert expected_text in result.stderr


def test_a_module_and_a_config_directory_need_no_packaging(marlkit, tmp_path, monkeypatch):
    shutil.copy(EXAMPLE_DIRECTORY / "marlkit_rendezvous" / "env.py", tmp_path / "my_env.py")
    (tmp_path / "my_conf" / "env").mkdir(parents=True)
    (tmp_path / "my_conf" / "env" / "mine.yaml").write_text("_target_: my_env.Rendezvous\ncells: 5")
    argv = [
        "--config-dir",
        "my_conf",
        "env=mine",
        "steps=2000",
        "hydra.run.dir=run",
        *SMALL_RUN_OVERRIDES,
    ]
    get_stdout(run_python("-m", "marlkit", *argv, cwd=tmp_path))
    monkeypatch.syspath_prepend(tmp_path)  # as `python -m` does
    assert 0 < json.loads(marlkit("evaluate", "run", "episodes=20", "--json"))["met"] <= 1
