import numpy as np
import pandas as pd
import pytest

import knockon as ko
from tests.support.edge_tables import IDS, assert_reference_network, build_nominations, read_directed


@pytest.mark.parametrize("fill_value", [np.nan, "NA", ".", 0, -9, 999])
def test_build_unit_table_excludes_blanks_and_codes(fill_value):
    nominations = build_nominations(fill_value=fill_value).assign(unit=IDS)
    assert_reference_network(read_directed(nominations, units=None))


def test_build_unit_table_keeps_code_like_ids_within_range():
    experiment = ko.read_experiment(None, pd.DataFrame({"source": [1, 100, 100], "target": [0, 99, 0]}))
    assert list(experiment.network.units.index) == ["0", "1", "99", "100"]
