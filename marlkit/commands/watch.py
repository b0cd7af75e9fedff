"""Record a match as a GIF or an MP4. With env.build, display it in the build's window."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from marlkit.acting.evaluation import Match, generate_steps
from marlkit.commands import matches
from marlkit.commands.building import build_run_settings
from marlkit.commands.credit import load_learner, record_credit
from marlkit.data import Rollout
from marlkit.errors import require
from marlkit.interfaces import Env, Policy
from marlkit.storage import checksums
from marlkit.storage.atomic_write import write_files
from marlkit.training.counterfactuals import LOOKAHEAD_STEPS
from marlkit.training.settings import RunSettings
from marlkit.visualisation import video
from marlkit.visualisation.credit import Credit, Timeline

_MAX_FPS = 50  # browsers slow down a GIF with a higher frame rate
_MAX_EPISODE_STEPS = 10_000  # unless `env.max_steps` is higher or `steps` is set


@dataclass
class _BoundedMatch:
    """`generate_steps` until env 0 reaches `settings.steps` or `settings.episodes`.

    Iteration also stops, and sets `truncation_notice`, at the GIF frame limit or, with only
    `episodes` set, at the episode length limit.
    """

    env: Env
    policies: Sequence[Policy]
    settings: RunSettings
    is_gif: bool = False
    truncation_notice: str = ""

    def __iter__(self) -> Match:
        max_episodes = self.settings.episodes
        max_steps = self.settings.steps or (None if max_episodes else video.DEFAULT_STEPS)
        max_episode_steps = max(self.env.max_steps or 0, _MAX_EPISODE_STEPS)
        episode_count = episode_length = 0
        match = generate_steps(self.env, self.policies, self.settings.seed)
        for step, (time_steps, outputs) in enumerate(match, start=1):
            yield time_steps, outputs
            is_last = bool(time_steps[0].last[0])
            episode_count += is_last
            episode_length = 0 if time_steps[0].first[0] else episode_length + 1
            if step == max_steps or episode_count == max_episodes:
                return
            if self.is_gif and step == video.MAX_GIF_FRAMES:
                reason = f"a GIF has at most {step:,} frames. An .mp4 can be longer."
            elif max_steps is None and episode_length >= max_episode_steps and not is_last:
                reason = (
                    f"it had not ended after {episode_length:,} steps. steps= sets another limit."
                )
            else:
                continue
            self.truncation_notice = f"Truncated in episode {episode_count + 1}: {reason}"
            return


def main(argv: list[str]) -> None:
    arguments = _parse_arguments(argv)
    config = matches.load_match_config(arguments.policy, arguments.overrides, arguments.config_dir)
    if config.env.get("build"):
        require(
            not (arguments.out or arguments.rays or arguments.credit),
            "A build renders in its own window. For --out, --rays or --credit, set env.build=null",
        )
        _run_in_window(arguments.policy, config)
    else:
        _record_video(arguments, config)


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = matches.make_parser("watch", __doc__)
    parser.add_argument("policy", help=matches.POLICY_HELP)
    parser.add_argument("overrides", nargs="*", help="such as opponent=random steps=600 episodes=3")
    parser.add_argument("--out", type=Path, help="a .gif or .mp4 file; default: a new match.gif")
    parser.add_argument("--fps", type=int, default=video.DEFAULT_FPS, help="frames per second")
    parser.add_argument("--rays", action="store_true", help="draw the team's ray sensors")
    parser.add_argument("--credit", action="store_true", help="show each agent's advantage")
    parser.add_argument(
        "--lookahead",
        type=int,
        default=LOOKAHEAD_STEPS,
        help="steps that --credit simulates after each alternative action; 0 uses the critic alone",
    )
    arguments = parser.parse_intermixed_args(argv)
    require(arguments.lookahead >= 0, f"--lookahead={arguments.lookahead} should be at least 0")
    require(1 <= arguments.fps <= _MAX_FPS, f"--fps should be from 1 to {_MAX_FPS}")
    return arguments


def _run_in_window(policy: str, config: DictConfig) -> None:
    _enable_windows(config.env)
    with matches.open_env(config, 1) as env:
        policies, _ = matches.open_policies(policy, config, env)
        print(env.description, flush=True)
        match = _BoundedMatch(env, policies, build_run_settings(config))
        step_count = sum(1 for _ in match)
    notice = match.truncation_notice or "steps= or episodes= sets another limit."
    print(f"Played {step_count:,} steps. {notice}")


def _enable_windows(config_node: DictConfig) -> None:
    """Set every `window` key in `settings` to true, at any depth."""
    for key, value in config_node.items():
        if key == "window":
            config_node[key] = True
        elif isinstance(value, DictConfig):
            _enable_windows(value)


def _record_video(arguments: argparse.Namespace, config: DictConfig) -> None:
    path = arguments.out.expanduser() if arguments.out else None
    encode = video.get_encoder(path) if path else video.encode_gif
    settings, is_gif = build_run_settings(config), encode is video.encode_gif
    require(
        not is_gif or (settings.steps or 0) <= video.MAX_GIF_FRAMES,
        f"steps={settings.steps}: a GIF has at most {video.MAX_GIF_FRAMES:,} frames. Use an .mp4",
    )
    if path:
        checksums.require_replaceable({path: checksums.has_valid_checksum(path)})
    with matches.open_env(config, 1) as env:
        policies, opponent_name = matches.open_policies(arguments.policy, config, env)
        match = _BoundedMatch(env, policies, settings, is_gif)
        render_options = {"rays": arguments.rays, "team": settings.team}
        if arguments.credit:
            learner = load_learner(arguments.policy, env, settings.team)
            rollout, credit = record_credit(
                match, env, policies, learner, config, arguments.lookahead
            )
            frames = _render_credit_frames(match, rollout, credit, render_options)
        else:
            frames = (video.render_frame(env, **render_options) for _ in match)
        content = encode(frames, arguments.fps)
    path = _replace_video(path, content) if path else _write_numbered_video(content)
    title = f"{arguments.policy} against {opponent_name}" if opponent_name else arguments.policy
    print(f"{title}: wrote {path} ({len(content) / 1e6:.2f} MB)")
    if match.truncation_notice:
        print(match.truncation_notice)


def _replace_video(path: Path, content: bytes) -> Path:
    # Check again: the file may have been created or edited during the recording.
    checksums.require_replaceable({path: checksums.has_valid_checksum(path)})
    path.parent.mkdir(parents=True, exist_ok=True)
    write_files({path: content})
    return path


def _write_numbered_video(content: bytes) -> Path:
    """Write to the first unused name of match.gif, match_2.gif and so on."""
    for file_number in count(1):
        path = Path("match.gif" if file_number == 1 else f"match_{file_number}.gif")
        with suppress(FileExistsError):
            path.touch(exist_ok=False)  # atomic, so concurrent commands get different names
            break
    try:
        write_files({path: content})
    except BaseException:
        path.unlink()
        raise
    return path


def _render_credit_frames(
    match: _BoundedMatch, rollout: Rollout, credit: Credit, render_options: dict[str, Any]
) -> Iterator[video.Frame]:
    """Run `match` again from its seed, and render it with the `credit` of its `rollout`."""
    env = match.env
    last_steps = rollout.steps.last[:, 0].nonzero()[:, 0].tolist()
    timeline = Timeline(credit, last_steps, env.teams[render_options["team"]])
    for step, (_, outputs) in enumerate(match):
        require(
            outputs[render_options["team"]].action[:1].equal(rollout.action[step]),
            "--credit needs an env that is deterministic for a given seed",
        )
        frame = video.render_frame(
            env, credit=timeline.normalised_credit[step].tolist(), **render_options
        )
        yield timeline.append_chart(frame, step)
