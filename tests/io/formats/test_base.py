from compression import bz2, gzip, lzma, zstd

import pyreadstat
import pytest

import knockon as ko
from knockon.io.formats import base
from tests.support.unit_tables import REFERENCE_UNITS, assert_reference_units, format_csv

COMPRESSOR_BY_SUFFIX = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}


@pytest.fixture(params=["a.csv", "a.dta"])
def uncompressed_path(request, tmp_path):
    path = tmp_path / request.param
    if path.suffix == ".csv":
        path.write_text(format_csv())
    else:
        pyreadstat.write_dta(REFERENCE_UNITS, path)
    return path


@pytest.fixture(params=COMPRESSOR_BY_SUFFIX)
def compressed_path(request, uncompressed_path):
    path = uncompressed_path.with_name(uncompressed_path.name + request.param)
    path.write_bytes(COMPRESSOR_BY_SUFFIX[request.param].compress(uncompressed_path.read_bytes()))
    return path


def test_compressed_file_is_decompressed(compressed_path):
    assert_reference_units(ko.read_experiment(compressed_path))


def test_truncated_compressed_file_raises(compressed_path):
    compressed_path.write_bytes(compressed_path.read_bytes()[:-20])
    with pytest.raises(ko.InputError, match="Cannot read"):
        ko.read_experiment(compressed_path)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.rds", "a.graphml", "a.csv.gz"])
def test_file_with_wrong_suffix_raises(tmp_path, name):
    (tmp_path / name).write_text(format_csv())
    with pytest.raises(ko.InputError, match="Cannot read"):
        ko.read_experiment(tmp_path / name)


def test_read_bytes_over_size_limit_raises(tmp_path, monkeypatch):
    (tmp_path / "a.csv").write_text(format_csv())
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"0" * 10**5))
    monkeypatch.setattr(base, "MAX_FILE_BYTES", 500)
    for path in tmp_path.iterdir():
        with pytest.raises(ko.InputError, match=r"exceeds the limit of .* GB"):
            ko.read_experiment(path)


def test_table_over_cell_limit_raises(tmp_path, monkeypatch):
    REFERENCE_UNITS.to_parquet(tmp_path / "a.parquet")
    pyreadstat.write_dta(REFERENCE_UNITS, tmp_path / "a.dta")
    monkeypatch.setattr(base, "MAX_TABLE_CELL_COUNT", 100)
    for path in tmp_path.iterdir():
        with pytest.raises(ko.InputError, match="24 rows of 5 columns, and the limit is 100 cells"):
            ko.read_experiment(path)
