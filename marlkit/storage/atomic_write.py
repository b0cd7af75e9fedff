"""Atomic file replacement: a crash or a full disk never leaves a partly written file."""

import os
import re
import secrets
import socket
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import psutil

_HOST_ID = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_TEMPORARY_NAME = re.compile(r"\.marlkit-(?P<host_id>\w{8})-(?P<pid>\d{1,9})-\w{8}\.partial")
_MAX_TEMPORARY_AGE_SECONDS = 24 * 3600  # for a file whose process cannot be checked


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a unique temporary file that replaces `path` if the block ends without an exception."""
    with _reserve_temporary_path(path.parent) as temporary_path:
        with _open_synced(temporary_path) as file:
            yield file
        temporary_path.replace(path)


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Write several files. None is replaced until all of them are on disk."""
    with ExitStack() as stack:
        temporary_paths = {
            path: stack.enter_context(_reserve_temporary_path(path.parent)) for path in contents
        }
        for path, temporary_path in temporary_paths.items():
            with _open_synced(temporary_path) as file:
                file.write(contents[path])
        for path, temporary_path in temporary_paths.items():
            temporary_path.replace(path)


def write_text(path: Path, text: str) -> None:
    write_files({path: text.encode()})


@contextmanager
def _reserve_temporary_path(directory: Path) -> Iterator[Path]:
    _remove_orphaned_files(directory)
    path = directory / f".marlkit-{_HOST_ID}-{os.getpid()}-{secrets.token_hex(4)}.partial"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def _open_synced(path: Path) -> Iterator[BinaryIO]:
    with path.open("xb") as file:  # `tempfile` would ignore the umask and create mode 0600
        yield file
        file.flush()
        os.fsync(file.fileno())


def _remove_orphaned_files(directory: Path) -> None:
    """Delete the temporary files that killed processes left in `directory`."""
    for path in directory.glob(".marlkit-*.partial"):
        if match := _TEMPORARY_NAME.fullmatch(path.name):
            has_exited = match["host_id"] == _HOST_ID and not psutil.pid_exists(int(match["pid"]))
            with suppress(OSError):  # another writer removed it first, or another user owns it
                if has_exited or time.time() - path.stat().st_mtime > _MAX_TEMPORARY_AGE_SECONDS:
                    path.unlink()
