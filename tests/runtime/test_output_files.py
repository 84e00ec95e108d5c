from pathlib import Path

import pytest

import knockon as ko
from knockon.runtime.output_files import MANIFEST_NAME, write_directory

FIRST_FILES = {"a": b"1", "b": b"1"}
SECOND_FILES = {"a": b"2", "b": b"2"}


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != MANIFEST_NAME}


def test_write_directory_replaces_only_its_own_files(tmp_path):
    write_directory(tmp_path, FIRST_FILES)
    (tmp_path / "notes").write_bytes(b"user data")
    write_directory(tmp_path, {"a": b"2", "b": None})
    assert read_files(tmp_path) == {"a": b"2", "notes": b"user data"}


def test_write_directory_edited_file_raises(tmp_path):
    write_directory(tmp_path, FIRST_FILES)
    (tmp_path / "a").write_bytes(b"edited")
    with pytest.raises(ko.InputError, match="edited since"):
        write_directory(tmp_path, SECOND_FILES)
    assert read_files(tmp_path) == {"a": b"edited", "b": b"1"}


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()])
@pytest.mark.parametrize("directory_name", ["existing", "new"])
def test_write_directory_failed_write_changes_nothing(tmp_path, monkeypatch, error, directory_name):
    write_directory(tmp_path / "existing", FIRST_FILES)
    write_bytes = Path.write_bytes

    def fail_on_second_file(path, content):
        if path.name == "b":
            raise error
        write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", fail_on_second_file)
    with pytest.raises(type(error)):
        write_directory(tmp_path / directory_name, SECOND_FILES)
    assert list(tmp_path.iterdir()) == [tmp_path / "existing"]
    assert read_files(tmp_path / "existing") == FIRST_FILES


def test_write_directory_interrupted_between_renames_completes_them(tmp_path, monkeypatch):
    write_directory(tmp_path, FIRST_FILES)
    replace = Path.replace

    def interrupt_after_first_file(path, target):
        replace(path, target)
        if path.name == "a":
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupt_after_first_file)
    with pytest.raises(KeyboardInterrupt):
        write_directory(tmp_path, SECOND_FILES)
    assert read_files(tmp_path) == SECOND_FILES
