"""A Hydra callback for the outputs that Hydra writes before marlkit validates the config."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from hydra.experimental.callback import Callback
from omegaconf import DictConfig


class OutputGuard(Callback):
    """Prevents empty leftover directories, and overwriting a user's `multirun.yaml`."""

    new_directories: ClassVar[list[Path]] = []  # of the current run, innermost first

    def on_run_start(self, config: DictConfig, **kwargs: Any) -> None:
        directory = Path(config.hydra.run.dir).absolute()
        missing_directories = [
            path for path in (directory, *directory.parents) if not path.exists()
        ]
        self.new_directories[:] = missing_directories

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        path = Path(config.hydra.sweep.dir, "multirun.yaml")
        if path.exists() and not path.read_bytes().startswith(b"hydra:"):
            # Hydra reduces a callback's exception to a warning, but not SystemExit.
            sys.exit(f"Error: {path} is not from a sweep. Move it, or change hydra.sweep.dir")

    @classmethod
    def remove_empty_directories(cls) -> None:
        """Remove the directories that Hydra created. They are empty only for a rejected run."""
        with suppress(OSError):
            while cls.new_directories:
                cls.new_directories.pop(0).rmdir()
