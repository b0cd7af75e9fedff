"""`marlkit.train`: training from Python, without a config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from marlkit.acting.co_training import LearningOpponent, derive_opponent_seed
from marlkit.errors import require
from marlkit.interfaces import Env, Learner, Opponent, Tracker
from marlkit.storage import checkpoints, run_directory
from marlkit.training.callbacks import Callback
from marlkit.training.runner import Run
from marlkit.training.settings import RunSettings


def train(
    env: Env,
    learner: Learner,
    opponent: Opponent | None = None,
    *,
    evaluation_env: Env | None = None,
    tracker: Tracker | None = None,
    callbacks: Sequence[Callback] = (),
    folder: str | Path | None = None,
    resume: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train `learner` in `env`, and return the run's summary with its directory as "folder".

    Args:
        opponent: Controls the other team of a two-team env. A `LearningOpponent` is trained too.
        evaluation_env: A second instance of the env, for periodic evaluations. Without it, `env`
            runs the final evaluation only.
        tracker: Receives the metrics, in addition to `metrics.csv`.
        callbacks: Called between updates; any of them can stop the run.
        folder: The run directory. The default is `runs/DATE_TIME`.
        resume: Continue from the latest checkpoint in `folder`, with components built as before.
        settings: The command line's run settings, such as `steps`, `minutes` and `seed`. `seed`
            also initialises the weights, unless they were seeded, loaded or modified explicitly.
    """
    directory = Path(folder).expanduser() if folder else run_directory.make_default_path()
    run_settings = RunSettings(**settings)
    require(
        not resume or run_directory.contains_run(directory),
        f"{directory} contains no run to resume",
    )
    require(evaluation_env is not env, "evaluation_env must be a second instance of the env")
    with run_directory.lock_run_directory(directory, resume):
        if run_settings.seed != 0 and not checkpoints.list_checkpoints(directory):
            learner.reseed(run_settings.seed)
            if isinstance(opponent, LearningOpponent):
                opponent.learner.reseed(derive_opponent_seed(run_settings.seed))
        run = Run(
            directory, run_settings, env, learner, opponent, evaluation_env, tracker, callbacks
        )
        run.resume_instruction = (
            f"repeat the call to marlkit.train with folder={str(directory)!r}, resume=True"
        )
        return run.train() | {"folder": directory}
