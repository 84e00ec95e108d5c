import pandas as pd
import pytest

import knockon as ko
from knockon.reporting.saving import DirectoryResult


class TextFilesResult(DirectoryResult):
    def __init__(self, appendix):
        self.appendix = appendix

    def tidy(self):
        return pd.DataFrame()

    def plot(self):
        raise NotImplementedError

    @classmethod
    def list_file_names(cls):
        return "main.txt", "appendix.txt"

    def render_files(self):
        return b"main", self.appendix


def read_text_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.txt")}


def test_save_writes_listed_files(tmp_path):
    TextFilesResult(b"appendix").save(str(tmp_path))
    assert read_text_files(tmp_path) == {"main.txt": b"main", "appendix.txt": b"appendix"}


def test_save_omitted_file_deletes_earlier_version(tmp_path):
    TextFilesResult(b"appendix").save(tmp_path)
    TextFilesResult(None).save(tmp_path)
    assert read_text_files(tmp_path) == {"main.txt": b"main"}


def test_check_output_path_foreign_file_raises(tmp_path):
    (tmp_path / "appendix.txt").write_text("user data")
    with pytest.raises(ko.InputError, match=r"appendix\.txt was not written by knockon"):
        TextFilesResult.check_output_path(tmp_path)
