"""Embedded checksums, which identify a file as marlkit's own unedited output.

A writer stores `PLACEHOLDER` in a metadata field of its format, and `embed_checksum` overwrites it
with the file's SHA-256. No record outside the file is needed, so the file can be moved.
"""

import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path

from marlkit.errors import require

_PREFIX = "marlkit-sha256:"
_CHECKSUM = re.compile(f"{_PREFIX}[0-9a-f]{{64}}".encode())
PLACEHOLDER = _PREFIX + "0" * 64


def embed_checksum(content: bytes) -> bytes:
    """Replace the first `PLACEHOLDER` in `content` with a checksum of the same length."""
    checksum = _PREFIX + sha256(content).hexdigest()
    return content.replace(PLACEHOLDER.encode(), checksum.encode(), 1)


def has_valid_checksum(path: Path) -> bool:
    """Return whether `path` is a file whose content `embed_checksum` returned."""
    content = path.read_bytes() if path.is_file() else b""
    placeholder_content, match_count = _CHECKSUM.subn(PLACEHOLDER.encode(), content, count=1)
    return match_count == 1 and embed_checksum(placeholder_content) == content


def require_replaceable(is_unedited_output: Mapping[Path, bool]) -> None:
    """Raise `MarlkitError` if any of the paths exists and is not marlkit's own unedited output."""
    conflicting_paths = [
        str(path)
        for path, is_unedited in is_unedited_output.items()
        if not is_unedited and path.exists(follow_symlinks=False)
    ]
    require(
        not conflicting_paths,
        f"Cannot replace {', '.join(conflicting_paths)}: not written by marlkit, or edited since. "
        "Move or delete it, or choose another --out.",
    )
