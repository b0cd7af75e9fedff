"""An on-disk cache for numba kernels that tracks their dependencies and tolerates read-only paths.

numba's own `cache=True` checks only the file that defines the kernel, and raises `RuntimeError` if
neither the install directory nor the home directory is writable.
"""

import hashlib
import linecache
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache

_UNTRACKED_PACKAGES = sys.stdlib_module_names | {"llvmlite", "numba", "numpy"}
_WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


def enable_disk_cache[Dispatcher](dispatcher: Dispatcher) -> Dispatcher:
    """Cache the machine code of `dispatcher`, a numba function compiled without `cache=True`.

    An entry is invalidated by a change to any source file or constant that the function uses,
    directly or through its callees. The cache is in numba's usual directories, or if none is
    writable, in a temporary directory private to this user. Without one, each process compiles.
    """
    vars(dispatcher)["_cache"] = _DeferredCache(dispatcher)
    return dispatcher


class _DeferredCache(NullCache):
    """Installs the real cache at the first lookup, when all of the kernel's callees are defined."""

    def __init__(self, dispatcher: Any) -> None:
        self._dispatcher = dispatcher

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        dispatcher = self._dispatcher
        dependencies = repr(list(_describe_value(dispatcher, visited=set())))
        # numba derives the names of its cache files from `__qualname__`.
        digest = hashlib.sha256(dependencies.encode()).hexdigest()[:16]
        dispatcher.py_func.__qualname__ += f"_{digest}"
        dispatcher._cache = NullCache()
        _open_cache(dispatcher)
        # numba's key includes the pickled closure, which differs between processes if it holds a
        # compiled function. The digest already covers the closure.
        dispatcher._cache._index_key = lambda signature, codegen: (signature, codegen.magic_tuple())
        return dispatcher._cache.load_overload(signature, target_context)


def _open_cache(dispatcher: Any) -> None:
    with suppress(RuntimeError):  # raised if none of numba's directories is writable
        dispatcher.enable_caching()
        return
    config: Any = numba.config
    configured_directory = config.CACHE_DIR
    try:
        with suppress(OSError, RuntimeError):
            config.CACHE_DIR = str(_make_private_directory())
            dispatcher.enable_caching()
    finally:
        config.CACHE_DIR = configured_directory


def _make_private_directory() -> Path:
    """Create this user's temporary cache directory. Raise `OSError` if others could modify it.

    Cache files are pickles, so write access to them is the ability to run code.
    """
    if sys.platform == "win32":
        raise PermissionError("directory ownership cannot be verified on Windows")
    user_id = os.geteuid()
    directory = Path(tempfile.gettempdir()).resolve() / f"marlkit-numba-{user_id}"
    directory.mkdir(mode=0o700, exist_ok=True)
    directory_stat = directory.lstat()
    is_private = directory_stat.st_uid == user_id and directory_stat.st_mode & 0o077 == 0
    is_replaceable = any(
        parent_stat.st_uid not in (0, user_id)
        or (parent_stat.st_mode & _WRITABLE_BY_OTHERS and not parent_stat.st_mode & stat.S_ISVTX)
        for parent_stat in map(Path.stat, directory.parents)
    )
    if not (stat.S_ISDIR(directory_stat.st_mode) and is_private) or is_replaceable:
        raise PermissionError(f"another user could modify {directory}")
    return directory


def _describe_value(value: Any, visited: set[object]) -> Iterator[object]:
    """Yield everything about `value` that compiled code can depend on, equal across processes."""
    if isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.tobytes()
    elif isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | None):
        yield value
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, tuple | dict):
        yield len(value)
        for item in value.items() if isinstance(value, dict) else value:
            yield from _describe_value(item, visited)
    elif isinstance(value, type):
        yield value.__qualname__, getattr(value, "_fields", None)
    elif isinstance(value, FunctionType):
        yield value.__name__
        is_tracked = str(value.__module__).partition(".")[0] not in _UNTRACKED_PACKAGES
        if is_tracked and value not in visited:
            visited.add(value)
            closure = tuple(cell.cell_contents for cell in value.__closure__ or ())
            yield from _describe_value((closure, value.__defaults__), visited)
            yield from _describe_code(value.__code__, value.__globals__, visited)
    elif hasattr(value, "__wrapped__"):  # a numba dispatcher or intrinsic
        options = getattr(value, "targetoptions", None)
        yield from _describe_value((options, value.__wrapped__), visited)


def _describe_code(
    code: CodeType, namespace: dict[str, Any], visited: set[object]
) -> Iterator[object]:
    """Yield the source file, the bytecode, and the constants and globals that `code` uses."""
    if code.co_filename not in visited:
        visited.add(code.co_filename)
        yield linecache.getlines(code.co_filename)
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _describe_code(constant, namespace, visited)
        else:
            yield from _describe_value(constant, visited)
    scopes = [namespace]
    for scope in scopes:  # extended with each module that `code` reads attributes of
        for value in (scope[name] for name in code.co_names if name in scope):
            if not isinstance(value, ModuleType):
                yield from _describe_value(value, visited)
            elif value.__name__.partition(".")[0] not in _UNTRACKED_PACKAGES and not any(
                vars(value) is known_scope for known_scope in scopes
            ):
                scopes.append(vars(value))
