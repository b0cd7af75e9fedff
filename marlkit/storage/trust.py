"""Per-user records of the stored configs and network descriptions that may run code.

A record is an empty file in the user's state directory, named by the SHA-256 digest of the content.
It is independent of the run's path, so moved and copied runs stay trusted and edited ones do not.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import platformdirs

from marlkit.errors import MarlkitError, warn

# main() handles --trust for every command. A command's parser declares it only for --help.
TRUST_HELP = "let a run that another user trained import modules and launch programs"

_MAX_LISTED_ACTIONS = 10
_MAX_ACTION_LENGTH = 200

_trust_all = ContextVar("trust_all", default=False)


class UntrustedError(MarlkitError):
    """Content from another user would run code, and `--trust` was not given."""


def get_record_directory() -> Path:
    return platformdirs.user_state_path("marlkit") / "trusted"


def _get_record_path(content: object) -> Path:
    return get_record_directory() / hashlib.sha256(ascii(content).encode()).hexdigest()


def record_trusted(content: object) -> None:
    """Record that this user trained with `content`: plain data, which is compared by its repr."""
    path = _get_record_path(content)
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
    except OSError as error:
        warn(f"Cannot write to {path.parent} ({error.strerror}): this run may need --trust later.")


def is_trusted(content: object) -> bool:
    """Whether `content` was recorded, or the caller is inside `trust_all()`."""
    return _trust_all.get() or _get_record_path(content).exists()


def require_trust(content: object, source: object, actions: Sequence[str]) -> None:
    """Raise `UntrustedError` if `content` is not trusted and opening it has any `actions`.

    Args:
        content: The value that was passed to `record_trusted` in training.
        source: The file that holds `content`, for the message.
        actions: Verb phrases that complete "it would", such as "import my_module.MyNetwork".
    """
    if not actions or is_trusted(content):
        return
    action_lines = [_escape_action(action) for action in actions[:_MAX_LISTED_ACTIONS]]
    if len(actions) > len(action_lines):
        action_lines.append(f"and {len(actions) - len(action_lines)} more")
    raise UntrustedError(
        f"{source} was not trained by this user, or has changed since. Opening it would:\n"
        + "".join(f"  {line}\n" for line in action_lines)
        + "Pass --trust if you trust its author to run code on this machine."
    )


def _escape_action(action: str) -> str:
    """Truncate `action` and escape its control characters, which a terminal would interpret."""
    escaped_action = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in action)
    return (
        escaped_action
        if len(escaped_action) <= _MAX_ACTION_LENGTH
        else f"{escaped_action[:_MAX_ACTION_LENGTH]}..."
    )


@contextmanager
def trust_all(enabled: bool = True) -> Iterator[None]:
    """Treat all content as trusted inside the block, as `--trust` does. It records nothing."""
    with _trust_all.set(enabled or _trust_all.get()):
        yield


def is_trusting_all() -> bool:
    return _trust_all.get()
