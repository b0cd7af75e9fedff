"""Opening and finishing a W&B run, with W&B's own settings and with timeouts."""

import os
from pathlib import Path
from typing import Any

import wandb
from wandb.sdk import wandb_setup
from wandb.sdk.lib import wbauth

from marlkit import redact_secrets, warn

# W&B's defaults are 90 s and no timeout. The user's W&B settings override these values.
_DEFAULT_TIMEOUTS = {"init_timeout": 10.0, "finish_timeout": 10.0}


def get_settings() -> wandb.Settings:
    """Return the settings that `wandb.init` reads from files and environment variables."""
    return wandb_setup.singleton().settings  # `wandb.setup()` would also start W&B's service


def choose_mode() -> str:
    """Return W&B's `mode` setting, or "offline" if that mode's credentials are missing."""
    settings = get_settings()
    if settings.mode in ("offline", "dryrun", "disabled"):
        return "disabled" if settings.mode == "disabled" else "offline"
    try:  # unlike `wandb.login`, this neither prompts nor contacts the server
        credentials = wbauth.authenticate_session(
            host=settings.base_url, source="marlkit", prompt=False, update_session=False
        )
    except wandb.errors.AuthenticationError as error:
        warn(f"W&B's credentials cannot be used: {error}")
        return "offline"
    return settings.mode if credentials else "offline"


def open_run(run_id: str, mode: str, directory: Path, options: dict[str, Any]) -> wandb.Run:
    """Open a run with `wandb.init(**options)`. If the server fails, open it offline instead."""
    if mode == "offline":
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # prevents network requests
    user_setting_names = get_settings().model_fields_set
    timeouts: dict[str, Any] = {
        setting_name: seconds
        for setting_name, seconds in _DEFAULT_TIMEOUTS.items()
        if setting_name not in user_setting_names
    }
    settings = wandb.Settings(console="off", silent=True, finish_timeout_raises=True, **timeouts)
    options = options | {"mode": mode, "resume": None if mode == "offline" else "allow"}
    try:
        run = wandb.init(
            id=run_id, dir=directory, reinit="create_new", settings=settings, **options
        )
    except wandb.Error as error:
        if mode == "offline":
            raise
        # W&B's service keeps the ID of a failed run reserved.
        wandb.setup().ensure_service().inform_finish(run_id)
        run = open_run(run_id, "offline", directory, options)
        reason = redact_secrets(" ".join(str(error).split()))
        warn(f"W&B is unavailable, so tracking is offline ({reason}). {_describe_sync(run)}")
        return run
    # W&B's own step cannot decrease, but a run's step does when it resumes from a checkpoint.
    run.define_metric("*", step_metric="step")
    return run


def finish_run(run: wandb.Run, failed: bool) -> None:
    try:
        run.finish(exit_code=int(failed))
    except TimeoutError:
        warn(f"The upload to W&B timed out. {_describe_sync(run)}")


def _describe_sync(run: wandb.Run) -> str:
    online_flag = "" if run.offline else "--include-online "
    return f'To upload later: wandb sync {online_flag}"{run.settings.sync_dir}"'
