import networkx as nx
import numpy as np
import pandas as pd
import pytest

import knockon as ko
from tests.support.edge_tables import EDGES, UNITS, get_edge_set
from tests.support.unit_tables import REFERENCE_UNITS


@pytest.mark.parametrize("ties", ["undirected", "out", "in"])
def test_exports_round_trip_through_read_experiment(tmp_path, ties):
    weights = np.random.default_rng(0).integers(1, 9, len(EDGES))
    original = ko.read_experiment(
        UNITS.assign(age=[np.nan, *range(11)]), EDGES.assign(weight=weights), ties=ties
    )
    nx.write_graphml(original.to_networkx(), tmp_path / "a.graphml")
    for sources in (
        [original.to_networkx()],
        [original.to_igraph()],
        [tmp_path / "a.graphml"],
        [original.units(), original.to_scipy()],
        original.to_polars(),
    ):
        restored = ko.read_experiment(*sources, ties=ties)
        pd.testing.assert_frame_equal(restored.units()[list(original.units())], original.units())
        pd.testing.assert_frame_equal(restored.edges(), original.edges())


def test_get_observations_with_misspelled_column_suggests_it():
    experiment = ko.read_experiment(REFERENCE_UNITS.rename(columns={"treatment": "tretment"}))
    with pytest.raises(ko.InputError, match=r"Name it with `treatment`\. Did you mean 'tretment'"):
        experiment.get_observations()


def test_resampled_groups_have_new_ids_and_only_within_group_ties():
    units = pd.DataFrame({"unit": list("abcd"), "group": list("xyxy"), "outcome": [1, 2, 3, 4]})
    edges = pd.DataFrame({"source": list("aad"), "target": list("cbb")})
    resampled = ko.read_experiment(units, edges, ties="out").resample_groups(np.array([1, 0, 1]))
    assert list(resampled.outcome) == [2, 4, 1, 3, 2, 4]
    assert list(resampled.units().group) == list("112233")
    assert get_edge_set(resampled) == {("2", "1"), ("3", "4"), ("6", "5")}
