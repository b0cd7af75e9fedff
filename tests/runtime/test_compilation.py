"""The kernel cache. Each load executes the source files again, as a second process would."""

import importlib
import linecache
import os
import sys
import tempfile

import numba
import pytest

MODULE_SOURCES = {
    "cached_constants": "OFFSET = 1\n",
    "cached_callee": """
import numba

@numba.njit
def scale(value):
    return 2 * value
""",
    "cached_kernel": """
import numba
from cached_callee import scale
from cached_constants import OFFSET
from marlkit import enable_disk_cache

def make_kernel(callee):
    return enable_disk_cache(numba.njit(lambda value: callee(value) + OFFSET))

kernel = make_kernel(scale)
""",
}


@pytest.fixture
def source_directory(tmp_path, monkeypatch):
    for module_name, source in MODULE_SOURCES.items():
        (tmp_path / f"{module_name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path


@pytest.fixture
def private_directory(source_directory, monkeypatch):
    """The fallback directory, with numba's default cache directories unwritable, even for root."""
    blocking_file = source_directory / "__pycache__"
    blocking_file.touch()
    monkeypatch.setenv("HOME", str(blocking_file))
    monkeypatch.setenv("XDG_CACHE_HOME", str(blocking_file))
    monkeypatch.setattr(tempfile, "tempdir", str(source_directory))
    return source_directory / f"marlkit-numba-{os.geteuid()}"


def run_kernel():
    """Return `kernel(10)`, and whether the kernel was loaded from the cache."""
    linecache.clearcache()
    kernel = importlib.import_module("cached_kernel").kernel
    result = kernel(10)
    for module_name in MODULE_SOURCES:
        del sys.modules[module_name]
    return result, bool(kernel.stats.cache_hits)


@pytest.mark.parametrize(
    ("module_name", "old_text", "new_text", "expected_result"),
    [("cached_callee", "2 *", "3 *", 31), ("cached_constants", "1", "5", 25)],
)
def test_editing_a_dependency_invalidates_the_cache(
    source_directory, module_name, old_text, new_text, expected_result
):
    assert [run_kernel(), run_kernel()] == [(21, False), (21, True)]
    (source_directory / f"{module_name}.py").write_text(
        MODULE_SOURCES[module_name].replace(old_text, new_text)
    )
    assert run_kernel() == (expected_result, False)


def test_read_only_install_and_home_use_a_private_temporary_directory(private_directory):
    assert [run_kernel(), run_kernel()] == [(21, False), (21, True)]
    assert private_directory.stat().st_mode & 0o777 == 0o700
    assert list(private_directory.rglob("*.nbc"))
    assert numba.config.CACHE_DIR == ""


@pytest.mark.parametrize("fault", ["permissions", "symlink", "parent", "owner"])
def test_a_directory_writable_by_other_users_is_not_used(private_directory, fault, monkeypatch):
    parent_directory = private_directory.parent
    if fault == "permissions":
        private_directory.mkdir()
        private_directory.chmod(0o777)
    elif fault == "symlink":
        (parent_directory / "target").mkdir(mode=0o700)
        private_directory.symlink_to(parent_directory / "target")
    elif fault == "parent":
        parent_directory.chmod(0o777)
    else:
        other_user_id = os.geteuid() + 1
        monkeypatch.setattr(os, "geteuid", lambda: other_user_id)
    assert run_kernel() == (21, False)
    assert not list(parent_directory.rglob("*.nbi"))
