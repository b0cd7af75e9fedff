"""Reading a run's text files, which users may have edited."""

from pathlib import Path

from marlkit.errors import MarlkitError


class CorruptFileError(MarlkitError, ValueError):
    """A file cannot be parsed. The message names the path and the cause."""


def read_text(path: Path) -> str:
    """Return the UTF-8 text of `path`, without a byte-order mark and with `\\n` line endings."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise CorruptFileError(f"{path} is not UTF-8 text: save it as UTF-8") from error
