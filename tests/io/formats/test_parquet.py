import pandas as pd

import knockon as ko


def test_read_parquet_restores_ids_from_range_index(tmp_path):
    roster = pd.DataFrame({"age": [9, 10, 11]}, pd.RangeIndex(1003, 1000, -1, name="unit"))
    roster.to_parquet(tmp_path / "a.parquet")
    units = ko.read_experiment(tmp_path / "a.parquet").units()
    assert dict(zip(units.unit, units.age, strict=True)) == {"1003": 9, "1002": 10, "1001": 11}
