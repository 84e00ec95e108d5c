"""One directed network of 12 units in two groups, in several layouts."""

import networkx as nx
import numpy as np
import pandas as pd

import knockon as ko

_rng = np.random.default_rng(1)

IDS = _rng.permutation(np.arange(101, 113))
UNITS = pd.DataFrame(
    {
        "unit": IDS,
        "group": np.repeat(["a", "b"], 6),
        "treatment": np.tile([1, 0, 0], 4),
        "outcome": _rng.normal(size=12),
    }
)

# Ties are within groups, and one unit has none.
ISOLATE_INDEX = 3
ADJACENCY = (_rng.random((12, 12)) < 0.5) & np.kron(np.eye(2, dtype=bool), ~np.eye(6, dtype=bool))
ADJACENCY[ISOLATE_INDEX, :] = False
ADJACENCY[:, ISOLATE_INDEX] = False

EDGES = pd.DataFrame(IDS[np.argwhere(ADJACENCY)], columns=["source", "target"])
ADJACENCY_TABLE = pd.DataFrame(ADJACENCY.astype(int), IDS, IDS)
GRAPH = nx.from_pandas_adjacency(ADJACENCY_TABLE, nx.DiGraph)
NOMINATION_COLUMNS = [f"friend{number}" for number in range(1, 6)]


def build_nominations(ids=IDS, fill_value=np.nan):
    """Return a row of targets for each unit, padded with `fill_value`."""
    rows = [[*ids[is_target], *(fill_value for _ in range(5 - is_target.sum()))] for is_target in ADJACENCY]
    return pd.DataFrame(rows, columns=NOMINATION_COLUMNS)


NOMINATIONS = build_nominations().assign(unit=IDS)[["unit", *NOMINATION_COLUMNS]]


def get_edge_set(experiment):
    return set(map(tuple, experiment.edges().to_numpy().tolist()))


def assert_reference_network(experiment):
    np.testing.assert_equal(len(experiment.network), len(IDS))
    np.testing.assert_equal(
        get_edge_set(experiment), {(str(source), str(target)) for source, target in EDGES.to_numpy()}
    )


def read_directed(edges, units=UNITS, **options):
    return ko.read_experiment(units, edges, ties="out", **options)
