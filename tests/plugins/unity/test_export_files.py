"""Which files `export` replaces, and that a refused or failed export changes nothing."""

import errno
import os

import onnx
import pytest

from marlkit import MarlkitError, Network, Role, TeamSpec
from marlkit_unity.export import export_network

STRIKER, GOALIE = Role("Striker", (5,), (3,)), Role("Goalie", (6,), (5,))
TEAM = TeamSpec((STRIKER, STRIKER, GOALIE))


def make_network(seed=0):
    return Network(TEAM, width=4, cell=None, previous_action=False, seed=seed)


def read_files(directory):
    return {path.name: path.is_file() and path.read_bytes() for path in directory.iterdir()}


def edit_model(path, **fields):
    model = onnx.load(path)
    for field_name, value in fields.items():
        setattr(model, field_name, value)
    onnx.save(model, path)


def rename_graph(path):
    model = onnx.load(path)
    model.graph.name = "edited"
    onnx.save(model, path)


def test_an_export_replaces_its_own_files_and_no_others(tmp_path):
    export_network(make_network(), tmp_path)
    edit_model(tmp_path / "Goalie.onnx", doc_string="")  # as written before checksums existed
    (tmp_path / "Goalie.onnx.meta").write_text("guid: 1")
    initial_files = read_files(tmp_path)
    export_network(make_network(seed=1), tmp_path)
    changed_file_names = {
        file_name
        for file_name, content in read_files(tmp_path).items()
        if content != initial_files[file_name]
    }
    assert changed_file_names == {"Striker.onnx", "Goalie.onnx"}


@pytest.mark.parametrize(
    "modify_file",
    [
        lambda path: edit_model(path, producer_name="pytorch", doc_string=""),
        rename_graph,
        lambda path: path.write_bytes(b"version https://git-lfs"),
        lambda path: (path.unlink(), path.mkdir()),
    ],
)
def test_a_foreign_or_edited_file_is_not_replaced(tmp_path, modify_file):
    export_network(make_network(), tmp_path)
    modify_file(tmp_path / "Goalie.onnx")
    initial_files = read_files(tmp_path)
    with pytest.raises(MarlkitError, match=r"Goalie\.onnx exists, and is not an unmodified"):
        export_network(make_network(seed=1), tmp_path)
    assert read_files(tmp_path) == initial_files


@pytest.mark.parametrize("file_name", ["Striker_1.onnx", "striker_0.ONNX"])
def test_a_file_that_would_shadow_the_export_is_reported(tmp_path, file_name):
    (tmp_path / file_name).touch()
    with pytest.raises(MarlkitError, match=f"{file_name} would be loaded instead of Striker.onnx"):
        export_network(make_network(), tmp_path)
    assert list(read_files(tmp_path)) == [file_name]


@pytest.mark.parametrize("subdirectory", [".", "new/models"])
def test_a_full_disk_changes_nothing(tmp_path, monkeypatch, subdirectory):
    export_network(make_network(), tmp_path)
    initial_files, synced_descriptors = read_files(tmp_path), []

    def sync_one_file(descriptor):
        if synced_descriptors:
            raise OSError(errno.ENOSPC, "No space left on device")
        synced_descriptors.append(descriptor)

    monkeypatch.setattr(os, "fsync", sync_one_file)
    with pytest.raises(MarlkitError, match=r"Cannot write to .*No space"):
        export_network(make_network(seed=1), tmp_path / subdirectory)
    assert read_files(tmp_path) == initial_files


def test_a_role_name_cannot_leave_the_output_directory(tmp_path):
    with pytest.raises(MarlkitError, match="path separator"):
        export_network(Network(TeamSpec((Role("../A", (2,), (2,)),)), width=4), tmp_path / "out")
    assert not read_files(tmp_path)


def test_an_output_path_that_is_a_file_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(MarlkitError, match="Cannot write"):
        export_network(make_network(), tmp_path / "file")
