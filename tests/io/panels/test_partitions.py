import gzip

import numpy as np
import pytest

import knockon as ko
from knockon.data import panel
from knockon.io.panels import partitions
from tests.support.panel_tables import LONG_TABLE, assert_same_estimates


@pytest.mark.slow
@pytest.mark.parametrize("file_name", ["p.parquet", "p[1].csv", "p.csv.gz"])
def test_read_panel_in_partitions_gives_same_estimates(tmp_path, monkeypatch, file_name):
    # Some rows are missing, and each id has three spellings.
    table = LONG_TABLE.head(650)
    table = table.assign(unit=table.unit.astype(str) + np.array(["", ".0", "\u00a0"])[table.period % 3])
    text = ("A title\n" + table.to_csv(index=False, sep="\t") + "Total\t\t\t99\n").encode()
    path = tmp_path / file_name
    path.write_bytes({".parquet": table.to_parquet(), ".csv": text, ".gz": gzip.compress(text)}[path.suffix])
    expected = ko.read_panel(path)

    monkeypatch.setattr(partitions, "MAX_PARTITION_ROW_COUNT", 100)
    monkeypatch.setattr(panel, "MAX_IN_MEMORY_CELL_COUNT", 300)
    partitioned = ko.read_panel(path)
    assert len(list(partitioned.outcomes[0].blocks)) > 2
    for method in ("auto", "ho-cmp", "difference-in-means"):
        assert_same_estimates(partitioned, expected, method)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_read_panel_in_partitions_treats_sql_in_names_as_text(tmp_path, monkeypatch, suffix):
    name = """x"'); DROP TABLE parts; --"""
    table = LONG_TABLE.assign(unit=name + LONG_TABLE.unit.astype("str")).rename(columns={"unit": name})
    path = tmp_path / f"it's [a].{suffix}"
    getattr(table, f"to_{suffix}")(path, index=False)
    monkeypatch.setattr(partitions, "MAX_PARTITION_ROW_COUNT", 1000)
    assert_same_estimates(ko.read_panel(path, unit=name), ko.read_panel(LONG_TABLE), "ho-cmp")
