import os
import stat
import subprocess
import sys

import pytest

from marlkit.storage.atomic_write import open_atomic, write_files, write_text


@pytest.mark.parametrize("second_name", ["first", "second"])
def test_concurrent_writes_in_one_directory_do_not_interleave(tmp_path, second_name):
    with open_atomic(tmp_path / "first") as first_file:
        first_file.write(b"1")
        with open_atomic(tmp_path / second_name) as second_file:
            second_file.write(b"222")
        assert (tmp_path / second_name).read_bytes() == b"222"
        first_file.write(b"1")
    assert (tmp_path / "first").read_bytes() == b"11"
    assert {path.name for path in tmp_path.iterdir()} == {"first", second_name}


@pytest.mark.skipif(os.name == "nt", reason="Windows has no umask")
def test_permissions_follow_the_umask(tmp_path):
    previous_umask = os.umask(0o027)
    try:
        write_text(tmp_path / "file", "text")
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE((tmp_path / "file").stat().st_mode) == 0o640


def test_the_next_write_removes_only_the_temporary_file_of_a_crashed_process(tmp_path):
    script_source = (
        "import os, pathlib; from marlkit.storage.atomic_write import open_atomic\n"
        "with open_atomic(pathlib.Path('file')): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", script_source], cwd=tmp_path, check=True)
    assert len(list(tmp_path.iterdir())) == 1
    retained_names = {".partial", ".marlkit-otherpc1-999999999-01234567.partial"}
    for file_name in retained_names:
        (tmp_path / file_name).touch()
    write_text(tmp_path / "file", "text")
    assert {path.name for path in tmp_path.iterdir()} == {"file", *retained_names}


def test_no_file_is_replaced_if_one_cannot_be_written(tmp_path):
    write_text(tmp_path / "file", "old")
    with pytest.raises(FileNotFoundError):
        write_files({tmp_path / "file": b"new", tmp_path / "missing/file": b"new"})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
