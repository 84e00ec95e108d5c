import pandas as pd
import pytest

import knockon as ko
from knockon.data.values import format_label, normalize_labels


@pytest.mark.parametrize(
    ("value", "expected"),
    [(7, "7"), (7.0, "7"), ("-7.00", "-7"), (7.5, "7.5"), ("007", "007"), ("v1.0", "v1.0")],
)
def test_format_label_agrees_with_column_normalization(value, expected):
    assert format_label(value) == expected
    assert normalize_labels(pd.Series([value])).tolist() == [expected]


def test_merge_label_variants_keeps_short_labels_distinct_and_logs_them(caplog):
    with caplog.at_level("INFO", "knockon"):
        experiment = ko.read_experiment(pd.DataFrame({"sex": list("FfMM")}), covariates=["sex"])
    assert experiment.units().sex.nunique() == 3
    assert "'F', 'f' apart" in caplog.text


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (pd.date_range("2020-01-01", periods=30), "holds dates"),
        ([*map(str, range(29)), "unknown"], "has 'unknown'"),
    ],
)
def test_covariate_that_would_be_mistaken_for_categories_raises(cells, message):
    with pytest.raises(ko.InputError, match=message):
        ko.read_experiment(pd.DataFrame({"x": cells}), covariates=["x"])
