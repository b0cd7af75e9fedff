"""Removal of environment variables' values from text that is stored or logged."""

import re

_MIN_EMBEDDED_LENGTH = 8  # a shorter value, such as "1", is replaced only as a whole word

_variable_names_by_value: dict[str, str] = {}


def set_secrets(variables: dict[str, str]) -> None:
    """Set the variables, by name, that the current run's config reads."""
    _variable_names_by_value.clear()
    for name, value in variables.items():
        if value.strip():
            _variable_names_by_value.update({value: name, repr(value)[1:-1]: name})


def redact_secrets(text: str) -> str:
    """Replace each variable's value in `text` with `${oc.env:NAME}`."""
    if not _variable_names_by_value:
        return text
    patterns = [
        re.escape(value)
        if len(value) >= _MIN_EMBEDDED_LENGTH
        else rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
        for value in sorted(_variable_names_by_value, key=len, reverse=True)
    ]
    return re.sub(
        "|".join(patterns), lambda match: f"${{oc.env:{_variable_names_by_value[match[0]]}}}", text
    )
