import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.io.tables import ids
from tests.support.edge_tables import (
    ADJACENCY,
    EDGES,
    IDS,
    NOMINATION_COLUMNS,
    UNITS,
    build_nominations,
    get_edge_set,
    read_directed,
)

# Both groups use the ids 1 to 6.
LOCAL_IDS = np.tile([3, 1, 2, 6, 5, 4], 2)
LOCAL_UNITS = UNITS.assign(unit=LOCAL_IDS)
LOCAL_EDGES = pd.DataFrame(LOCAL_IDS[np.argwhere(ADJACENCY)], columns=["source", "target"])
GROUPED_EDGES = LOCAL_EDGES.assign(Group=UNITS.group.to_numpy()[ADJACENCY.nonzero()[0]])


@pytest.mark.parametrize(
    ("units", "edges", "options"),
    [
        (LOCAL_UNITS.join(build_nominations(LOCAL_IDS, 999)), None, {"nominations": NOMINATION_COLUMNS}),
        (LOCAL_UNITS, build_nominations(LOCAL_IDS).join(LOCAL_UNITS[["unit", "group"]]), {}),
        (LOCAL_UNITS, GROUPED_EDGES, {}),
        (None, GROUPED_EDGES, {"group": "group"}),
    ],
)
def test_group_local_ids_are_qualified_in_ties(units, edges, options):
    qualified_ids = dict(zip(IDS, LOCAL_UNITS.group + "_" + LOCAL_UNITS.unit.astype(str), strict=True))
    expected = {(qualified_ids[source], qualified_ids[target]) for source, target in EDGES.to_numpy()}
    assert get_edge_set(read_directed(edges, units, **options)) == expected


def test_group_local_ids_join_in_local_or_qualified_form():
    expected = ko.read_experiment(LOCAL_UNITS).units()
    for outcomes in (LOCAL_UNITS[::-1].drop(columns="treatment"), expected[["unit", "outcome"]]):
        joined = ko.read_experiment(LOCAL_UNITS.drop(columns="outcome"), join=outcomes)
        pd.testing.assert_frame_equal(joined.units(), expected)


@pytest.mark.parametrize("source_group_column", ["village", "source_village"])
def test_group_local_ids_allow_ties_between_groups(source_group_column):
    units = pd.DataFrame({"unit": [1, 2, 1, 2], "village": list("AABB")})
    edges = pd.DataFrame({source_group_column: ["A"], "source": 1, "target_village": "B", "target": 2})
    assert get_edge_set(ko.read_experiment(units, edges, group="village")) == {("A_1", "B_2")}


@pytest.mark.parametrize(
    ("units", "edges", "message"),
    [
        (LOCAL_UNITS, LOCAL_EDGES, "local to 'group', so both tables need that column"),
        (LOCAL_UNITS.drop(columns="group"), None, "name the groups with `group`"),
    ],
)
def test_group_local_ids_without_group_column_raise(units, edges, message):
    with pytest.raises(ko.InputError, match=message):
        ko.read_experiment(units, edges)


def test_single_id_in_two_groups_raises_as_duplicate():
    with pytest.raises(ko.InputError, match="duplicate ids"):
        ko.read_experiment(UNITS.assign(unit=[*IDS[:-1], IDS[0]]))


def test_match_rows_with_different_leading_zeros_raises():
    with pytest.raises(ko.InputError, match="apart from leading zeros"):
        ko.read_experiment(UNITS.assign(unit=[f"0{unit}" for unit in IDS]), EDGES)


def test_table_over_unit_limit_raises(monkeypatch):
    monkeypatch.setattr(ids, "MAX_UNIT_COUNT", 10)
    with pytest.raises(ko.InputError, match="limit is 10 units, and these data have 12"):
        ko.read_experiment(UNITS)
