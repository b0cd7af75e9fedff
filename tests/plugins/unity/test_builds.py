"""Launching and terminating builds."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from marlkit import MarlkitError, RandomPolicy, evaluate
from marlkit_unity.env import UnityEnv
from marlkit_unity.process import SUFFIXES, find_executable
from unity.mock_player import make_build, read_launch_records
from unity.rows import collect_steps

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the mock player is a #! script")


def list_running_processes(processes, timeout=10):
    """Wait until `processes` have exited. An orphan may remain a zombie in a container."""
    deadline, running_processes = time.monotonic() + timeout, list(processes)
    while running_processes and time.monotonic() < deadline:
        try:
            is_running = running_processes[-1].status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            is_running = False
        if is_running:
            time.sleep(0.01)
        else:
            running_processes.pop()
    return running_processes


@pytest.fixture
def build_path(tmp_path):
    """A build's path. Fails the test if a process launched from it is still running afterwards."""
    yield tmp_path / "my.app builds [1]" / "Scène.x86_64"
    processes = [
        process
        for process in psutil.process_iter(["cmdline"])
        if str(tmp_path) in " ".join(process.info["cmdline"] or [])
    ]
    assert not list_running_processes(processes)


def test_players_run_headless_with_distinct_seeds_and_ports(build_path):
    build = make_build(build_path, has_child=True)
    with closing(UnityEnv(64, build, players=2, parameters={"gravity": 2.5})) as env:
        assert env.num_envs == 8
        assert evaluate(env, [RandomPolicy()], episodes=16).episodes == 16
    _, first_launch, second_launch = read_launch_records(build)
    assert first_launch["seed"] != second_launch["seed"]
    assert first_launch["arguments"][1] != second_launch["arguments"][1]
    assert {"-nographics", "-batchmode"} <= set(first_launch["arguments"])
    assert (first_launch["time_scale"], first_launch["capture_rate"], first_launch["gravity"]) == (
        20,
        60,
        2.5,
    )


@pytest.mark.parametrize(
    ("scene_name", "graphics", "expected_headless_flags"),
    [
        ("grid", None, [True, True]),
        ("stacked_camera", None, [True, False]),
        ("camera", None, [True, False, False]),  # this scene crashes without graphics
        ("stacked_camera", True, [False, False]),
    ],
)
def test_only_a_build_with_a_camera_gets_graphics(
    build_path, scene_name, graphics, expected_headless_flags
):
    build = make_build(build_path, "example_scenes.simulate_example", {"name": scene_name})
    with closing(UnityEnv(1, build, graphics=graphics, survey_steps=1)) as env:
        env.reset(0)
        assert env.observe()[0].obs.max() == 1
    launch_records = read_launch_records(build)
    assert [
        "-nographics" in record["arguments"] for record in launch_records
    ] == expected_headless_flags
    assert ["width" not in record for record in launch_records] == expected_headless_flags


def test_window_mode_runs_in_real_time(build_path):
    with closing(
        UnityEnv(1, make_build(build_path), window=True, arguments=["-monitor", 2])
    ) as env:
        env.reset(0)
        assert env.render() is None
    launch_record = read_launch_records(build_path)[-1]
    assert launch_record["arguments"][2:4] == ["-monitor", "2"]
    assert (launch_record["time_scale"], launch_record["capture_rate"]) == (1, 0)


def test_the_seed_determines_the_episodes(build_path):
    with closing(UnityEnv(1, make_build(build_path, settings={"agents": 20}))) as env:
        initial_observations = []
        for seed in (7, 8, 7):
            env.reset(seed)
            initial_observations.append(env.observe()[0].obs.clone())
    assert initial_observations[0].equal(initial_observations[2])
    assert not initial_observations[0].equal(initial_observations[1])


def test_group_ids_may_differ_between_launches(build_path):
    with closing(UnityEnv(1, make_build(build_path, settings={"grouped": True}))) as env:
        env.reset(1)
        assert env.observe()[0].active.tolist() == [[True, True]] * 2


def test_concurrent_envs_bind_distinct_loopback_ports(build_path):
    build = make_build(build_path)
    with ExitStack() as stack:
        with suppress(OSError):  # the port is already occupied, which is equivalent
            stack.enter_context(socket.create_server(("127.0.0.1", 5005)))
        envs = [stack.enter_context(closing(UnityEnv(1, build))) for _ in range(2)]
        for env in envs:
            env.reset(0)
        ports = {
            int(launch_record["arguments"][1]) for launch_record in read_launch_records(build)[2:]
        }
        local_addresses = [
            connection.laddr
            for connection in psutil.Process().net_connections()
            if connection.laddr
        ]
        assert len(ports) == 2
        assert {ip.removeprefix("::ffff:") for ip, port in local_addresses if port in ports} == {
            "127.0.0.1"
        }


def test_an_occupied_editor_port_is_reported():
    with socket.create_server(("127.0.0.1", 0)) as occupying_socket:
        port = occupying_socket.getsockname()[1]
        with pytest.raises(MarlkitError, match=f"Cannot listen for Unity on 127.0.0.1:{port}"):
            UnityEnv(1, "editor", port=port, timeout=1)


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's suffix")
def test_a_build_is_found_by_stem_or_directory(build_path):
    make_build(build_path)
    assert (
        find_executable(build_path.with_suffix(""))
        == find_executable(build_path.parent)
        == build_path
    )
    make_build(build_path.with_name(f"Other{SUFFIXES[0]}"))
    with pytest.raises(MarlkitError, match="several builds"):
        find_executable(build_path.parent)


def test_a_macos_bundle_is_found_by_name_stem_or_directory(tmp_path, monkeypatch):
    monkeypatch.setattr("marlkit_unity.process.SUFFIXES", (".app",))
    executable = make_build(tmp_path / "Soccer.app" / "Contents" / "MacOS" / "UnityEnvironment")
    executable.with_name(".DS_Store").touch()
    for build in (tmp_path / "Soccer.app", tmp_path / "Soccer", tmp_path):
        assert find_executable(build) == executable


@pytest.mark.parametrize(
    ("file_content", "file_mode", "error_pattern"),
    [
        (None, 0, "no Unity build"),
        ("#!/bin/sh\n", 0o644, "not executable"),
        ("MZ", 0o755, "a build for this system"),
        ("#!/bin/sh\necho no display; exit 7", 0o755, "before it connected.* 7.*\n  no display"),
    ],
)
def test_a_launch_failure_reports_its_cause(build_path, file_content, file_mode, error_pattern):
    build_path.parent.mkdir()
    if file_content:
        build_path.write_text(file_content)
        build_path.chmod(file_mode)
    with pytest.raises(MarlkitError, match=error_pattern):
        UnityEnv(1, build_path)


def test_a_build_that_never_connects_times_out(build_path):
    with pytest.raises(MarlkitError, match=r"did not connect within 1 s.*first scene"):
        UnityEnv(1, make_build(build_path, connects=False, has_child=True), timeout=1)


def test_a_player_connects_directly_despite_a_proxy_setting(build_path, monkeypatch):
    for variable_name in ("no_proxy", "no_grpc_proxy"):
        monkeypatch.delenv(variable_name, raising=False)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_proxy:
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{unresponsive_proxy.getsockname()[1]}")
        assert UnityEnv(1, make_build(build_path, uses_proxy=True), timeout=20).num_envs == 4


def test_a_player_ignores_a_process_group_signal_and_exits_with_its_parent(build_path):
    program_source = f"""
import signal, time, torch
from marlkit_unity.env import UnityEnv
signal.signal(signal.SIGTERM, lambda *_: None)
env = UnityEnv(1, {str(make_build(build_path, has_child=True))!r})
env.reset(0)
print("ready", flush=True)
input()
env.step([torch.zeros(4, 1, dtype=torch.int64)])
print("stepped", flush=True)
time.sleep(600)
"""
    pipe_options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", program_source], process_group=0, **pipe_options
    ) as parent_process:
        try:
            assert parent_process.stdout.readline() == "ready\n"
            descendants = psutil.Process(parent_process.pid).children(recursive=True)
            os.killpg(parent_process.pid, signal.SIGTERM)
            print(file=parent_process.stdin, flush=True)
            assert parent_process.stdout.readline() == "stepped\n"
        finally:
            os.killpg(parent_process.pid, signal.SIGKILL)
    assert len(descendants) >= 2
    assert not list_running_processes(descendants)


@pytest.mark.parametrize(
    ("fault_option", "error_pattern"),
    [
        ("crash_after", "exited while connected, with exit code 3.*\n  NullReferenceException"),
        ("hang_after", r"sent nothing for 0.5 s \(the `timeout` setting"),
    ],
)
def test_a_player_failure_reports_its_cause(build_path, fault_option, error_pattern):
    build = make_build(build_path, has_child=True, **{fault_option: 5})
    with closing(UnityEnv(1, build, survey_steps=1)) as env:
        env.reset(0)
        collect_steps(env, 3)
        if fault_option == "hang_after":  # the launch and the earlier steps need a long timeout
            env._players[0]._connection.timeout = 0.5
        with pytest.raises(MarlkitError, match=error_pattern):
            collect_steps(env, 1)


@pytest.mark.parametrize(
    ("settings", "error_pattern"),
    [({}, "env.build=PATH"), ({"build": "editor", "players": 2}, "only one Editor")],
)
def test_invalid_settings_are_refused(settings, error_pattern):
    with pytest.raises(MarlkitError, match=error_pattern):
        UnityEnv(1, **settings)
