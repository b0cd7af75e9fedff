"""Removal of credentials from the configs, names and error messages that a report displays."""

import re
from itertools import pairwise
from typing import Any

Secrets = dict[str, str]  # each value's marker, numbered so that different configs stay different

_SECRET_NAME_PATTERN = (
    r"(?:token|secret|passw(?:or)?d|credentials?|auth(?:orization)?"
    r"|(?:api|access|licen[cs]e|private|secret)[_-]?key)"
)
_SECRET_KEY = re.compile(rf"{_SECRET_NAME_PATTERN}$", re.IGNORECASE)
_EMBEDDED_SECRET = re.compile(
    rf"({_SECRET_NAME_PATTERN}=)(?!\$\{{|<redacted)[^\s&,/]+"  # --token=VALUE, or in a URL query
    r"|(://)[^\s/@]+(?=@)",  # a URL's user and password
    re.IGNORECASE,
)
_VARIABLE_REFERENCE = re.compile(r"\$\{oc\.env:\w+\}")
_MIN_SEARCH_LENGTH = 4  # a shorter secret would match unrelated text


def redact_config(node: Any, secrets: Secrets, key: object = "") -> Any:
    """Return `node` without the values of keys such as `token`, and add those to `secrets`.

    `key` is the mapping key of `node`, or in a list the `--option` before it.
    """
    if isinstance(node, dict):
        return {
            child_key: redact_config(value, secrets, child_key) for child_key, value in node.items()
        }
    if isinstance(node, list):
        return [
            redact_config(
                value, secrets, previous_element if str(previous_element).startswith("--") else key
            )
            for previous_element, value in pairwise([None, *node])
        ]
    if node is None or isinstance(node, bool) or _VARIABLE_REFERENCE.fullmatch(str(node)):
        return node
    if _SECRET_KEY.search(str(key)):
        return secrets.setdefault(str(node), f"<redacted {len(secrets) + 1}>")
    return redact_text(node, {}) if isinstance(node, str) else node


def redact_text(text: str, secrets: Secrets) -> str:
    """Replace each of `secrets` in `text`, and any credential in an option or a URL."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _MIN_SEARCH_LENGTH:
            text = text.replace(secret, secrets[secret])
    return _EMBEDDED_SECRET.sub(r"\1\2<redacted>", text)
