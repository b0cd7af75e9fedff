"""A scene's Environment Parameters, in the format of ML-Agents' `environment_parameters`."""

import marlkit_unity.schemas  # noqa: F401

# isort: split

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from marlkit import NonNegative

FLOAT32_MAX = 3.4e38
Float32 = Annotated[float, Field(ge=-FLOAT32_MAX, le=FLOAT32_MAX)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Value(Settings):
    """A constant, or a distribution that the player samples on each `GetWithDefault` call."""

    seed: Annotated[int, Field(ge=-1, lt=2**31)] = -1  # -1: derived from the run's seed

    @abstractmethod
    def queue_message(self, channel: EnvironmentParametersChannel, name: str, seed: int) -> None:
        """Queue the message that sets the parameter `name`. A sampler restarts from `seed`."""


class Constant(Value):
    value: Float32

    def queue_message(self, channel: EnvironmentParametersChannel, name: str, seed: int) -> None:
        channel.set_float_parameter(name, self.value)


class Uniform(Value):
    min_value: Float32 = 0.0
    max_value: Float32 = 1.0

    @model_validator(mode="after")
    def validate_bounds(self) -> Self:
        if self.min_value > self.max_value:
            raise ValueError("min_value is greater than max_value")
        return self

    def queue_message(self, channel: EnvironmentParametersChannel, name: str, seed: int) -> None:
        channel.set_uniform_sampler_parameters(name, self.min_value, self.max_value, seed)


class Gaussian(Value):
    mean: Float32 = 1.0
    st_dev: Annotated[NonNegative, Field(le=FLOAT32_MAX)] = 1.0

    def queue_message(self, channel: EnvironmentParametersChannel, name: str, seed: int) -> None:
        channel.set_gaussian_sampler_parameters(name, self.mean, self.st_dev, seed)


class MultiRangeUniform(Value):
    intervals: Annotated[tuple[tuple[Float32, Float32], ...], Field(min_length=1)]

    @model_validator(mode="after")
    def validate_bounds(self) -> Self:
        if any(lower_bound >= upper_bound for lower_bound, upper_bound in self.intervals):
            raise ValueError("each interval should be [min, max] with min < max")
        return self

    def queue_message(self, channel: EnvironmentParametersChannel, name: str, seed: int) -> None:
        channel.set_multirangeuniform_sampler_parameters(name, self.intervals, seed)


SAMPLER_TYPES: dict[str, type[Value]] = {
    "constant": Constant,
    "uniform": Uniform,
    "gaussian": Gaussian,
    "multirangeuniform": MultiRangeUniform,
}


def _parse_value(config: object) -> Value:
    match config:
        case {"sampler_type": str(sampler_type), "sampler_parameters": settings, **other_keys} if (
            sampler_type in SAMPLER_TYPES and not other_keys
        ):
            return SAMPLER_TYPES[sampler_type].model_validate(settings)
        case Mapping():
            raise ValueError(
                "a sampler should have the keys sampler_parameters and sampler_type, which is one "
                f"of {', '.join(SAMPLER_TYPES)}"
            )
    return Constant.model_validate({"value": config})


class CompletionCriteria(Settings):
    """When a lesson ends: see `LessonSchedule`."""

    threshold: float
    measure: Literal["reward", "progress"] = "reward"
    min_lesson_length: Annotated[int, Field(ge=0)] = 0  # in episodes
    signal_smoothing: bool = True
    require_reset: bool = False
    behavior: str = ""  # accepted for ML-Agents' files; the measure is always the learning team's

    @model_validator(mode="after")
    def validate_threshold(self) -> Self:
        if self.measure == "progress" and not 0 <= self.threshold <= 1:
            raise ValueError("a progress threshold should be between 0 and 1")
        return self


class Lesson(Settings):
    value: Annotated[Value, BeforeValidator(_parse_value)]
    name: str = ""
    completion_criteria: CompletionCriteria | None = None


class Parameter(Settings):
    """A parameter's lessons. A constant or a sampler is a curriculum with a single lesson."""

    curriculum: Annotated[tuple[Lesson, ...], Field(min_length=1)]

    @model_validator(mode="after")
    def validate_criteria(self) -> Self:
        if not all(lesson.completion_criteria for lesson in self.curriculum[:-1]):
            raise ValueError("every lesson before the last needs completion_criteria")
        return self


def _parse_parameter(config: object) -> object:
    if isinstance(config, Mapping) and "curriculum" in config:
        return config
    return Parameter(curriculum=(Lesson.model_construct(value=_parse_value(config)),))


ParameterName = Annotated[str, Field(pattern=r"^[ -~]+$")]  # side channel strings are ASCII
Parameters = Mapping[ParameterName, Annotated[Parameter, BeforeValidator(_parse_parameter)]]
