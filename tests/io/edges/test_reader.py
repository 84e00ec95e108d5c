"""Every text layout of the same ties must give the same network."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import knockon as ko
from tests.support.edge_tables import (
    ADJACENCY,
    ADJACENCY_TABLE,
    EDGES,
    GRAPH,
    IDS,
    NOMINATION_COLUMNS,
    NOMINATIONS,
    UNITS,
    assert_reference_network,
    build_nominations,
    get_edge_set,
    read_directed,
)
from tests.support.unit_tables import (
    SMALL_EDGES_CSV,
    assert_experiments_equal,
    list_rows,
    read_small_experiment,
    write_workbook,
)

VILLAGES = pd.Index(EDGES.source % 2, name="village")
NUMBERED_NOMINATIONS = NOMINATIONS.set_index("unit").set_axis(range(5), axis=1).rename_axis(None)
ALL_PAIRS = (
    ADJACENCY_TABLE.rename_axis(index="source", columns="target").stack().rename("knows").reset_index()
)


def format_without_header(delimiter):
    return EDGES.to_csv(sep=delimiter, index=False, header=False)


TEXT_LAYOUTS = {
    "from and to": EDGES.rename(columns={"source": "From", "target": "To"})[["To", "From"]].to_csv(),
    "any two names": "pupil,pal\n" + format_without_header(","),
    "id column second": EDGES.set_axis(["unit", "pal"], axis=1)[["pal", "unit"]].to_csv(index=False),
    "target first": EDGES.set_axis(["FromId", "to_id"], axis=1).iloc[:, ::-1].to_csv(index=False),
    "numbered pair after a group": EDGES.set_axis(["hh1", "hh2"], axis=1).set_axis(VILLAGES).to_csv(),
    "R default names": EDGES.set_axis(["V1", "V2"], axis=1).to_csv(index=False),
    "pandas default names": pd.DataFrame(EDGES.to_numpy()).to_csv(index=False),
    "pandas default names and index": pd.DataFrame(EDGES.to_numpy()).to_csv(),
    "networkx edge list": "\n".join(nx.generate_edgelist(nx.DiGraph(list(GRAPH.edges)))),
    "networkx adjacency list": "\n".join(nx.generate_adjlist(GRAPH)),
    "spaces": format_without_header(" "),
    "aligned columns": EDGES.to_string(index=False),
    "comments": "# Nodes: 12, edges: some\n# FromNode\tToNode\n" + format_without_header("\t"),
    "comments and spaces": "% a b c d e f\n" + format_without_header(" "),
    "numpy": "\n".join(f"{source:.18e} {target:.18e}" for source, target in EDGES.to_numpy()),
    "nominations": NOMINATIONS.assign(remarks="none").to_csv(index=False),
    "nominations with codes": build_nominations(fill_value=-99).set_axis(pd.Index(IDS, name="ego")).to_csv(),
    "nominations with pandas default names": NUMBERED_NOMINATIONS.to_csv(),
}


@pytest.mark.parametrize("layout", TEXT_LAYOUTS)
def test_read_text_layout_gives_reference_network(tmp_path, layout):
    (tmp_path / "ties.txt").write_text(TEXT_LAYOUTS[layout])
    experiment = read_directed(tmp_path / "ties.txt")
    assert_reference_network(experiment)
    assert not experiment.network.weighted


def test_read_frame_without_column_names_gives_reference_network():
    assert_reference_network(read_directed(pd.DataFrame(EDGES.to_numpy())))


def test_read_workbook_without_header_gives_reference_network(tmp_path):
    _, *rows = list_rows(EDGES)
    assert_reference_network(read_directed(write_workbook(tmp_path / "a.xlsx", Ties=rows)))


def test_read_stata_nominations_gives_reference_network(tmp_path):
    NOMINATIONS.to_stata(tmp_path / "a.dta", write_index=False)
    assert_reference_network(read_directed(tmp_path / "a.dta"))


def test_read_edge_list_without_header_keeps_first_tie(tmp_path):
    actual = read_small_experiment(tmp_path, edges=SMALL_EDGES_CSV.removeprefix("source,target\n"))
    assert_experiments_equal(actual, read_small_experiment(tmp_path))


@pytest.mark.parametrize(
    "patterns", [NOMINATION_COLUMNS, ["Friend*"], ["friend1-friend5"], ["friend1..friend3", "friend[45]"]]
)
def test_extract_nominations_removes_their_columns_from_units(patterns):
    experiment = read_directed(None, UNITS.join(build_nominations(fill_value=0)), nominations=patterns)
    assert_reference_network(experiment)
    assert list(experiment.network.units) == ["group"]


def test_read_edge_list_with_specified_columns_ignores_others():
    table = EDGES.set_axis(["who", "whom"], axis=1).assign(wave=1, hours=2.5)
    experiment = read_directed(table, source="who", nominations=["whom"], weight="hours")
    assert get_edge_set(experiment) == {
        (str(source), str(target), 2.5) for source, target in EDGES.to_numpy()
    }


@pytest.mark.parametrize(
    "text", ["V1,V2,V3\n101,102,105\n103,104,9", "101 102 {'weight': 105}\n103 104 {'weight': 9}"]
)
def test_read_unnamed_weights_applies_missing_codes(tmp_path, text):
    (tmp_path / "ties.txt").write_text(text)
    assert get_edge_set(ko.read_experiment(UNITS, tmp_path / "ties.txt", missing=[9])) == {
        ("101", "102", 105)
    }


def test_read_all_pairs_with_indicator_as_weight_keeps_tied_pairs():
    assert len(get_edge_set(read_directed(ALL_PAIRS, weight="knows"))) == np.count_nonzero(ADJACENCY)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (EDGES.assign(tie=EDGES.index % 2), "give `weight='tie'`"),
        (ALL_PAIRS, "give `weight='knows'`"),
        (NOMINATIONS.assign(rival1=101, rival2=102), "targets with `nominations`"),
    ],
)
def test_read_ambiguous_table_raises(edges, message):
    with pytest.raises(ko.InputError, match=message):
        ko.read_experiment(UNITS, edges)


@pytest.mark.parametrize(
    ("text", "message"),
    [(EDGES.to_csv(header=False), "row numbers or ids"), ("\n".join(nx.generate_pajek(GRAPH)), "Pajek")],
    ids=["row numbers", "Pajek"],
)
def test_read_ambiguous_or_unsupported_text_raises(tmp_path, text, message):
    (tmp_path / "ties.net").write_text(text)
    with pytest.raises(ko.InputError, match=message):
        ko.read_experiment(UNITS, tmp_path / "ties.net")
