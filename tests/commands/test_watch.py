import json
import sys
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

from marlkit import Env, MarlkitError, RandomPolicy, Role, TeamSpec, TimeStep
from marlkit.commands import watch
from marlkit.commands.configs import compose_config
from marlkit.commands.train import train_run
from marlkit.visualisation import video
from marlkit.visualisation.credit import Timeline

REWARDED_AGENT_INDEX, EPISODE_LENGTH, FRAME_HEIGHT, FRAME_WIDTH = 1, 4, 16, 320


class SingleAgentRewardEnv(Env):
    """The reward is the action, 0 or 1, of one of three agents. Frames encode the time step."""

    render_calls: ClassVar[list] = []
    window_flags: ClassVar[list] = []

    def __init__(self, num_envs, build=None, engine=None):
        self.teams = (TeamSpec((Role("voter", (1,), (2,)),) * 3, shared_state_size=1),)
        self.num_envs = num_envs
        self.window_flags.append(engine["window"] if engine else None)

    def reset(self, seed):
        self.step_index = -1
        self.step([torch.zeros(self.num_envs, 3)])

    def observe(self):
        return [self.view]

    def step(self, actions):
        self.step_index = (self.step_index + 1) % (EPISODE_LENGTH + 1)
        self.view = view = TimeStep.allocate(self.teams[0], self.num_envs)
        view.reward[:] = actions[0][:, [REWARDED_AGENT_INDEX]] * (self.step_index > 0)
        view.state[:] = self.step_index / EPISODE_LENGTH
        view.first[:] = self.step_index == 0
        view.last[:] = view.terminated[:] = self.step_index == EPISODE_LENGTH

    def render(self, index=0, **options):
        self.render_calls.append(options | {"reward": float(self.view.reward[index, 0])})
        frame = np.zeros((FRAME_HEIGHT, FRAME_WIDTH, 3), np.uint8)
        frame[:, self.step_index] = 255, 0, 0
        return frame


def train_stub_run(directory, *overrides):
    arguments = (
        "env=matrix tracker=none network=mlp threads=1 num_envs=32 episodes=4 precision=fp32"
    )
    config = compose_config([*arguments.split(), *overrides])
    config.env = {
        "_target_": f"{__name__}.SingleAgentRewardEnv",
        "build": None,
        "engine": {"window": False},
    }
    train_run(directory, config, {})
    return directory


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    """COMA with a low actor learning rate, so that the trained policy samples both actions."""
    return train_stub_run(tmp_path_factory.mktemp("run"), "steps=2e4", "learner.learning_rate=1e-6")


@pytest.fixture(autouse=True)
def isolated_directory(run_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SingleAgentRewardEnv.render_calls.clear()


def read_frames(path):
    with Image.open(path) as image:
        return np.array([frame.convert("RGB") for frame in ImageSequence.Iterator(image)])


def read_time_steps(path):
    return read_frames(path)[:, 0, :, 0].argmax(-1).tolist()


def test_a_video_has_a_frame_for_each_step_in_the_envs_own_colours(run_directory):
    watch.main([str(run_directory), "steps=7", "--rays", "--out", "videos/a.gif"])
    assert read_time_steps("videos/a.gif") == [0, 1, 2, 3, 4, 0, 1]
    assert read_frames("videos/a.gif")[3, 0, 2:5].tolist() == [[0, 0, 0], [255, 0, 0], [0, 0, 0]]
    assert [
        (options["rays"], options["team"]) for options in SingleAgentRewardEnv.render_calls
    ] == [(True, 0)] * 7


def test_episodes_limits_the_video_and_an_existing_video_is_not_replaced(run_directory):
    watch.main([str(run_directory), "episodes=1"])
    watch.main([str(run_directory), "episodes=2"])
    assert read_time_steps("match.gif") == [0, 1, 2, 3, 4]
    assert read_time_steps("match_2.gif") == [0, 1, 2, 3, 4] * 2


def test_an_mp4_contains_every_frame(run_directory):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    watch.main([str(run_directory), "steps=6", "--out", "a.mp4", "--fps", "10"])
    metadata, *frames = ffmpeg.read_frames("a.mp4")
    assert (metadata["size"], metadata["fps"], len(frames)) == ((FRAME_WIDTH, FRAME_HEIGHT), 10, 6)


@pytest.mark.parametrize("file_name", ["a.gif", "a.mp4"])
def test_only_an_unedited_video_written_by_marlkit_is_replaced(run_directory, file_name):
    pytest.importorskip("imageio_ffmpeg")
    path = Path(file_name)
    watch.main([str(run_directory), "steps=2", "--out", file_name])
    previous_content = path.read_bytes()
    watch.main([str(run_directory), "steps=3", "--out", file_name])
    assert path.read_bytes() != previous_content

    for content in (previous_content + b"edited", b"the user's own video", b""):
        path.write_bytes(content)
        SingleAgentRewardEnv.render_calls.clear()
        with pytest.raises(MarlkitError, match=f"Cannot replace {file_name}"):
            watch.main([str(run_directory), "--out", file_name])
        assert path.read_bytes() == content
        assert not SingleAgentRewardEnv.render_calls


def call_during_next_render(monkeypatch, callback):
    def render_after_call(self, *arguments, **options):
        monkeypatch.setattr(SingleAgentRewardEnv, "render", render)
        callback()
        return render(self, *arguments, **options)

    render = SingleAgentRewardEnv.render
    monkeypatch.setattr(SingleAgentRewardEnv, "render", render_after_call)


def test_concurrent_commands_write_different_files(run_directory, monkeypatch):
    call_during_next_render(monkeypatch, lambda: watch.main([str(run_directory), "steps=2"]))
    watch.main([str(run_directory), "steps=3"])
    assert (read_time_steps("match.gif"), read_time_steps("match_2.gif")) == ([0, 1], [0, 1, 2])


def test_a_file_created_during_the_recording_is_not_replaced(run_directory, monkeypatch):
    call_during_next_render(monkeypatch, lambda: Path("a.gif").write_text("mine"))
    with pytest.raises(MarlkitError, match="Cannot replace"):
        watch.main([str(run_directory), "steps=3", "--out", "a.gif"])
    assert Path("a.gif").read_text() == "mine"


def test_a_failed_recording_creates_no_file_or_directory(run_directory, tmp_path, monkeypatch):
    frames = iter([np.zeros((FRAME_HEIGHT, FRAME_WIDTH, 3), np.uint8), None])
    monkeypatch.setattr(SingleAgentRewardEnv, "render", lambda *_, **__: next(frames))
    with pytest.raises(MarlkitError, match="cannot be rendered"):
        watch.main([str(run_directory), "--out", "videos/a.gif"])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("max_steps", "expected"),
    [
        (None, "Played 3 steps. Truncated in episode 1: it had not ended after 2 steps"),
        (EPISODE_LENGTH, "Played 10 steps. steps="),
    ],
)
def test_an_episode_is_truncated_unless_the_env_declares_its_limit(
    run_directory, max_steps, expected, monkeypatch, capsys
):
    monkeypatch.setattr(watch, "_MAX_EPISODE_STEPS", 2)
    monkeypatch.setattr(SingleAgentRewardEnv, "max_steps", max_steps)
    watch.main([str(run_directory), "env.build=game", "episodes=2"])
    assert expected in capsys.readouterr().out


@pytest.mark.parametrize("flags", [[], ["--credit"]])
def test_a_gif_stops_at_its_frame_limit_and_reports_the_truncation(
    run_directory, flags, monkeypatch, capsys
):
    monkeypatch.setattr(video, "MAX_GIF_FRAMES", 7)
    watch.main([str(run_directory), "episodes=1000000", *flags])
    assert len(read_frames("match.gif")) == 7
    assert "Truncated in episode 2: a GIF has at most 7 frames" in capsys.readouterr().out


def test_an_mp4_without_the_extra_gives_the_install_command(run_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(MarlkitError, match=r'pip install "marlkit\[video\]"'):
        watch.main([str(run_directory), "--out", "a.mp4"])


def test_credit_is_assigned_to_the_agent_that_determines_the_reward(run_directory):
    watch.main([str(run_directory), "--credit", "steps=100"])
    credit = np.array([options["credit"] for options in SingleAgentRewardEnv.render_calls])
    mean_magnitude = np.abs(credit).mean(0)
    assert (
        mean_magnitude[REWARDED_AGENT_INDEX]
        > 5 * np.delete(mean_magnitude, REWARDED_AGENT_INDEX).max()
    )
    episode_credit = credit[:, REWARDED_AGENT_INDEX].reshape(-1, EPISODE_LENGTH + 1)
    rewards = np.reshape(
        [options["reward"] for options in SingleAgentRewardEnv.render_calls], episode_credit.shape
    )
    assert np.array_equal(np.sign(episode_credit[:, :-1]), 2 * rewards[:, 1:] - 1)
    assert not episode_credit[:, -1].any()  # an episode's last action is not executed
    assert read_frames("match.gif").shape[1] > FRAME_HEIGHT


def test_credit_at_soccer_is_simulated_unless_lookahead_is_zero(marlkit, run_failing_command):
    marlkit(
        *("learner=mappo", "steps=64", "num_envs=4", "episodes=1", "env.max_steps=4"),
        *("tracker=none", "clip=false", "hydra.run.dir=soccer"),
    )
    arguments = "watch", "soccer", "steps=7", "--credit"
    assert "match.gif" in marlkit(*arguments)
    assert "assigns no credit" in run_failing_command(*arguments, "--lookahead=0")


def test_the_timeline_shows_positive_and_negative_credit_up_to_the_current_step():
    credit = np.array([[2, 0, 0], [0, 0, -2]], np.float32)
    timeline = Timeline(credit, [], SingleAgentRewardEnv(1).teams[0])

    def get_chart_colours(step):
        frame = timeline.append_chart(np.zeros((FRAME_HEIGHT, FRAME_WIDTH, 3), np.uint8), step)
        return set(map(tuple, frame.reshape(-1, 3).tolist())) & {green, red}

    green, red = (150, 255, 90), (255, 60, 50)
    assert timeline.normalised_credit.tolist() == [[1, 0, 0], [0, 0, -1]]
    assert (get_chart_colours(0), get_chart_colours(1)) == ({green}, {green, red})


def test_credit_builds_another_users_critic_only_with_trust(
    tmp_path, marlkit, run_failing_command, switch_user, monkeypatch
):
    (tmp_path / "custom_critic.py").write_text(
        "from marlkit_coma.recurrent_critics import RecurrentCounterfactual as CustomCritic"
    )
    monkeypatch.syspath_prepend(tmp_path)
    marlkit(
        *("env=matrix", "steps=600", "episodes=2", "network.width=8", "tracker=none", "clip=false"),
        *("critic._target_=custom_critic.CustomCritic", "hydra.run.dir=other"),
    )
    switch_user()
    frame = np.zeros((FRAME_HEIGHT, FRAME_WIDTH, 3), np.uint8)
    monkeypatch.setattr("marlkit_envs.matrix.MatrixGame.render", lambda *_, **__: frame)
    marlkit("watch", "other", "steps=2")
    assert "custom_critic.CustomCritic" in run_failing_command(
        "watch", "other", "steps=2", "--credit"
    )
    assert "match_2.gif" in marlkit("watch", "other", "steps=2", "--credit", "--trust")


def test_credit_is_refused_without_an_action_value_critic(run_directory, tmp_path):
    state_value_run = train_stub_run(tmp_path / "v", "steps=1", "critic=central_v", "clip=false")
    with pytest.raises(MarlkitError, match="assigns no credit"):
        watch.main([str(state_value_run), "--credit", "steps=3"])
    with pytest.raises(MarlkitError, match="contains no critic"):
        watch.main([str(run_directory / "checkpoints" / "best.pt"), "--credit"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out videos/a.gif", "cannot be rendered"),
        ("--credit", "needs a run directory"),
        ("--out a.avi", r"\.gif or \.mp4"),
        ("steps=1501", "at most 1,500 frames"),
        ("--fps 0", "from 1 to 50"),
        ("--lookahead -1", "at least 0"),
        ("+env.build=game --out a.gif", "its own window"),
    ],
)
def test_a_refusal_writes_no_file(arguments, message, tmp_path):
    with pytest.raises(MarlkitError, match=message):
        watch.main(["random", "env=matrix", *arguments.split()])
    assert not list(tmp_path.iterdir())


def test_a_build_plays_in_its_own_window_and_is_not_recorded(run_directory, tmp_path, capsys):
    watch.main([str(run_directory), "env.build=game", "steps=9"])
    assert SingleAgentRewardEnv.window_flags[-1] is True
    assert "Played 9 steps" in capsys.readouterr().out
    assert not SingleAgentRewardEnv.render_calls
    assert not list(tmp_path.iterdir())


def test_training_writes_a_clip(run_directory):
    assert json.loads((run_directory / "summary.json").read_text())["status"] == "finished"
    assert read_time_steps(run_directory / "clip.gif")[:6] == [0, 1, 2, 3, 4, 0]


@pytest.mark.parametrize(
    ("run_seconds", "expected_frame_count"), [(0, 10), (50, 32), (1e4, video.DEFAULT_STEPS)]
)
def test_the_clip_length_depends_on_the_training_time(
    run_seconds, expected_frame_count, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        video, "perf_counter", lambda: (len(SingleAgentRewardEnv.render_calls) * 1.01) / 64
    )
    assert video.record_final_video(
        SingleAgentRewardEnv(4), [RandomPolicy()], run_seconds, tmp_path / "clip.gif"
    )
    assert len(read_time_steps("clip.gif")) == expected_frame_count


@pytest.mark.parametrize(
    ("render_method", "expected_warning_count"),
    [(Env.render, 0), (lambda *_: None, 0), (lambda *_: 1 / 0, 1)],
    ids=["absent", "returns None", "raises"],
)
def test_a_clip_never_fails_a_run(
    render_method, expected_warning_count, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(SingleAgentRewardEnv, "render", render_method)
    assert not video.record_final_video(
        SingleAgentRewardEnv(4), [RandomPolicy()], 1, tmp_path / "clip.gif"
    )
    assert capsys.readouterr().err.count("could not be recorded") == expected_warning_count
    assert not list(tmp_path.iterdir())
