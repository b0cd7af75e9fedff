"""The settings of a run that belong to no plugin."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from marlkit.runtime.precision import Precision
from marlkit.validation import Count, Positive, checked


@dataclass
class RunSettings:
    """`conf/config.yaml` documents each field."""

    seed: Annotated[int, Field(ge=0)] = 0
    steps: Count | None = None
    minutes: Positive | None = None
    default_steps: Count = 6_000_000
    team: Annotated[int, Field(ge=0, le=1)] = 0
    chunk_length: Count | None = None
    overlap: bool = True
    threads: Count | None = None
    precision: Precision = "auto"
    log_every: Count | None = None
    evaluate_every: Count | None = None
    episodes: Count | None = None
    checkpoint_seconds: Positive = 60.0
    clip: bool = True


RunSettings.__init__ = checked(RunSettings.__init__)  # type: ignore[method-assign]
