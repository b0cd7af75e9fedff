"""`resume`: continue a run from its latest checkpoint."""

import argparse
from pathlib import Path
from typing import Any

from marlkit.commands.configs import compose_config
from marlkit.commands.overrides import apply_overrides, parse_key
from marlkit.commands.runs import train_run
from marlkit.commands.stored_configs import load_stored_config, read_config_data
from marlkit.errors import require
from marlkit.storage import run_directory
from marlkit.storage.trust import TRUST_HELP, is_trusting_all, record_trusted

_BUDGET_KEYS = ("steps", "minutes")
_MUTABLE_KEYS = (
    *_BUDGET_KEYS,
    *("learner.decay_steps", "exploration.horizon"),
    *("opponent.learner.decay_steps", "opponent.exploration.horizon"),
    *("threads", "device", "precision", "env.build", "opponent.policy", "tracker"),
    *("log_every", "evaluate_every", "episodes", "checkpoint_seconds", "clip"),
)


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser("python -m marlkit resume", description=__doc__)
    parser.add_argument("run", type=Path, help="a run directory")
    parser.add_argument("overrides", nargs="*", help="such as steps=5e7, a new total")
    parser.add_argument("--trust", action="store_true", default=argparse.SUPPRESS, help=TRUST_HELP)
    arguments = parser.parse_args(argv)
    directory = arguments.run.expanduser()

    overrides = {parse_key(override): override for override in arguments.overrides}
    _check_mutable(overrides, read_config_data(directory))
    config = load_stored_config(directory, overrides=arguments.overrides)
    choices = run_directory.read_summary(directory).get("choices", {})
    if overrides.keys() & _BUDGET_KEYS:
        config.steps = config.minutes = None
    if tracker_override := overrides.pop("tracker", None):
        config.tracker = compose_config([tracker_override]).tracker
        choices["tracker"] = tracker_override.partition("=")[2]
    apply_overrides(config, list(overrides.values()))
    replace_opponent = "opponent.policy" in overrides
    train_run(directory, config, choices, resume=True, replace_opponent=replace_opponent)
    if is_trusting_all():  # a finished run skips write_stored_config, which records trust
        record_trusted(read_config_data(directory))


def _check_mutable(overrides: dict[str, str], stored_config: dict[str, Any]) -> None:
    """Reject the overrides, given by key, that would invalidate the run's checkpoints."""
    env_config = stored_config["env"] if isinstance(stored_config["env"], dict) else {}
    mutable_keys = list(_MUTABLE_KEYS)
    if env_config.get("max_steps") is None:  # a time limit can be added, but not changed
        mutable_keys.append("env.max_steps")
    if overrides.get("env.teams") == "env.teams=one" and env_config.get("teams") in (
        None,
        "auto",
        "one",
    ):
        mutable_keys.append("env.teams")  # confirms the single team that the run already has
    for key in overrides:
        require(
            key in mutable_keys or key.startswith("tracker."),
            f"'{key}' cannot change in a resumed run. These can: {', '.join(mutable_keys)}",
        )
