"""Validation of constructor arguments against their type annotations."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated

from pydantic import ConfigDict, Field, ValidationError, validate_call

from marlkit.errors import MarlkitError

Count = Annotated[int, Field(ge=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]

_CONFIG = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False, defer_build=True)


def checked[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Validate and convert arguments by their annotations, so that `1e6` becomes a `Count`.

    An invalid, missing or unknown argument raises a `MarlkitError` that names it.
    """
    validated_function = validate_call(config=_CONFIG)(function)
    parameter_names = list(inspect.signature(function).parameters)

    def describe_error(error: ValidationError, owner_name: str) -> str:
        error_details = error.errors()[0]
        argument_key, *path = error_details["loc"]
        path = [key for key in path if not str(key).startswith("constrained-")]  # a union's member
        setting_name = ".".join(
            map(
                str,
                [
                    parameter_names[argument_key]
                    if isinstance(argument_key, int)
                    else argument_key,
                    *path,
                ],
            )
        )
        if error_details["type"].startswith(("unexpected", "extra")):
            return f"{owner_name} has no setting '{setting_name}'"
        if error_details["type"].startswith("missing"):
            return f"{owner_name} needs the setting '{setting_name}'"
        error_message = error_details["msg"].removeprefix("Input ")
        return f"{setting_name}={error_details['input']!r} ({owner_name}): {error_message}"

    @functools.wraps(function)
    def call_validated(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return validated_function(*args, **kwargs)
        except ValidationError as error:
            is_constructor = function.__name__ == "__init__"
            owner_name = type(args[0]).__name__ if is_constructor else function.__qualname__
            raise MarlkitError(describe_error(error, owner_name)) from error

    return call_validated
