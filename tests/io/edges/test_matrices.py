import csv

import numpy as np
import pandas as pd
import pytest
import rdata

import knockon as ko
from knockon.io.edges.matrices import parse_adjacency_table
from tests.support.edge_tables import (
    ADJACENCY,
    ADJACENCY_TABLE,
    EDGES,
    IDS,
    UNITS,
    assert_reference_network,
    read_directed,
)
from tests.support.unit_tables import write_workbook

REVERSED_TABLE = ADJACENCY_TABLE.iloc[::-1, ::-1]
PIVOT_TABLE = EDGES.assign(count=1).pivot(index="source", columns="target", values="count")
R_DEFAULT_NAMES = [f"V{number}" for number in range(1, 13)]
ID_RANGE = range(101, 113)

TEXT_LAYOUTS = {
    "labelled": ADJACENCY_TABLE.to_csv(),
    "named index": ADJACENCY_TABLE.to_csv(index_label="unit", sep=";"),
    "permuted": ADJACENCY_TABLE.iloc[::-1, np.random.default_rng(0).permutation(12)].to_csv(),
    "R prefixes": ADJACENCY_TABLE.add_prefix("X").to_csv(
        sep=" ", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "R default names": ADJACENCY_TABLE.set_axis(R_DEFAULT_NAMES, axis=1).to_csv(index=False),
    "column labels only": REVERSED_TABLE.to_csv(index=False),
    "row labels only": REVERSED_TABLE.to_csv(header=False),
    "unlabelled": ADJACENCY_TABLE.to_csv(index=False, header=False),
    "blanks for zeros": ADJACENCY_TABLE.mask(ADJACENCY_TABLE == 0).to_csv(),
    "booleans": (ADJACENCY_TABLE == 1).to_csv(),
    "cross-tabulation": pd.crosstab(EDGES.source, EDGES.target).assign(**{"999": 0}).to_csv(),
    "pivot table": PIVOT_TABLE.reindex(IDS).rename_axis("who").to_csv(),
}


@pytest.mark.parametrize("layout", TEXT_LAYOUTS)
def test_matrix_in_text_gives_reference_network(tmp_path, layout):
    (tmp_path / "ties.txt").write_text(TEXT_LAYOUTS[layout])
    experiment = read_directed(tmp_path / "ties.txt")
    assert_reference_network(experiment)
    assert not experiment.network.weighted


@pytest.mark.parametrize(
    "table",
    [
        ADJACENCY_TABLE.iloc[::-1],
        ADJACENCY_TABLE.loc[ID_RANGE, ID_RANGE].set_axis(ID_RANGE).set_axis(ID_RANGE, axis=1),
    ],
    ids=["reversed rows", "range index"],
)
def test_matrix_in_frame_gives_reference_network(table):
    assert_reference_network(read_directed(table))


def test_matrix_in_workbook_gives_reference_network(tmp_path):
    rows = [["Who names whom"], [], [None, *IDS], *ADJACENCY_TABLE.reset_index().to_numpy()]
    assert_reference_network(read_directed(write_workbook(tmp_path / "a.xlsx", Ties=rows)))


def test_matrix_in_r_file_gives_reference_network(tmp_path):
    rdata.write_rds(tmp_path / "a.rds", ADJACENCY.astype(float))
    assert_reference_network(read_directed(tmp_path / "a.rds"))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (EDGES.to_numpy(), "must be square and numeric"),
        (ADJACENCY_TABLE.rename(columns={101: 7}).reset_index(), "a column '7', but no such row"),
        (-ADJACENCY_TABLE, "missing or negative"),
    ],
)
def test_invalid_matrix_raises(matrix, message):
    with pytest.raises(ko.InputError, match=message):
        ko.read_experiment(UNITS, matrix)


def test_parse_adjacency_table_with_numbered_nominations_returns_none():
    targets = (np.arange(12)[:, None] + [1, 2, 5]) % 12 + 1
    table = pd.DataFrame(targets, pd.RangeIndex(1, 13, name="unit"), ["1", "2", "3"])
    assert parse_adjacency_table(table.reset_index()) is None
