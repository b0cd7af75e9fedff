"""Exceptions and warnings whose messages are written for users."""

import sys


class MarlkitError(Exception):
    """An error that the user can fix. The command line prints it without a traceback."""


class NotFiniteError(MarlkitError):
    """An env, a policy or a gradient produced NaN or infinity."""


def require(condition: object, message: str) -> None:
    """Raise `MarlkitError(message)` unless `condition` is true."""
    if not condition:
        raise MarlkitError(message)


def warn(message: str) -> None:
    """Print `message` to standard error, bypassing `logging`, which Hydra reconfigures."""
    print(message, file=sys.stderr, flush=True)
