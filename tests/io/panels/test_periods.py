import pandas as pd
import pytest

import knockon as ko
from tests.support.panel_tables import LONG_TABLE, REFERENCE_PANEL, assert_same_estimates

DAYS = pd.date_range("2024-01-25", periods=12)
DAYS_ACROSS_YEARS = pd.date_range("2023-12-25", periods=12)
MONTHS = pd.date_range("2023-06-01", periods=12, freq="MS")
COMPACT_DATE_FORMATS = ("%d%m%Y", "%m%d%Y", "%d%m%y", "%m%d%y", "%y%m%d")
MONTH_FORMATS = ("%d/%m/%Y", "%b %Y", "%m/%y", "%b-%y", "%Ym%m", "%Y %b")


def relabel_periods(labels):
    return LONG_TABLE.assign(period=pd.Index(labels)[LONG_TABLE.period])


@pytest.mark.parametrize(
    ("labels", "season"),
    [
        (DAYS, 7),
        (DAYS.date, 7),
        (DAYS.strftime("%Y-%m-%d"), 7),
        (DAYS.strftime("%d/%m/%Y"), 7),
        (DAYS.strftime("%m/%d/%y"), 7),
        (DAYS.strftime("%d %b %Y"), 7),
        (DAYS.strftime("%Y%m%d").astype(int), 7),
        (DAYS_ACROSS_YEARS.strftime("%y-%m-%d"), 7),
        *((DAYS_ACROSS_YEARS.strftime(date_format).astype(int), 7) for date_format in COMPACT_DATE_FORMATS),
        (pd.bdate_range("2024-01-25", periods=12).strftime("%d.%m.%Y"), 5),
        (pd.date_range("2024-01-25 20:00", periods=12, freq="h").astype(str), 24),
        *((MONTHS.strftime(date_format), 12) for date_format in MONTH_FORMATS),
        (MONTHS.strftime("%Y%m").astype(int), 12),
        ([f"Q{index % 4 + 1}-{20 + index // 4}" for index in range(12)], 4),
        ([f"{2020 + index // 4}Q{index % 4 + 1}" for index in range(12)], 4),
        ([f"Week {week}" for week in range(1, 13)], None),
        ([f"week {week}" for week in range(-3, 9)], None),
        ([f"{2023 + week // 52}-W{week % 52 + 1:02}" for week in range(45, 57)], None),
        (range(45_001, 45_085, 7), None),
        (range(10_101, 10_113), None),
        (range(-3, 9), None),
    ],
)
def test_order_periods_sorts_labels_and_infers_season(labels, season):
    panel = ko.read_panel(relabel_periods(labels))
    assert_same_estimates(panel, REFERENCE_PANEL)
    assert list(ko.rollout(panel, method="difference-in-means").tidy().period) == list(labels)
    assert panel.season == season


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (list("abcdefghijkl"), "Cannot order"),
        (DAYS_ACROSS_YEARS.strftime("%m/%d"), "Cannot order"),
        ([f"{index % 3 + 1}/{index // 3 + 1}/2024" for index in range(12)], "day or month first"),
        ([(index + 45) % 52 + 1 for index in range(12)], "order is in doubt"),
    ],
)
def test_order_periods_with_ambiguous_labels_raises(labels, message):
    with pytest.raises(ko.InputError, match=message):
        ko.read_panel(relabel_periods(labels))


@pytest.mark.parametrize(
    ("stata_format", "labels", "season"),
    [
        ("tm", pd.period_range("2023-06", periods=12, freq="M"), 12),
        ("tq", pd.period_range("2021Q2", periods=12, freq="Q"), 4),
    ],
)
def test_read_panel_from_stata_keeps_months_and_quarters(tmp_path, stata_format, labels, season):
    table = relabel_periods(labels.to_timestamp())
    table.to_stata(tmp_path / "p.dta", convert_dates={"period": stata_format}, write_index=False)
    panel = ko.read_panel(tmp_path / "p.dta")
    assert list(panel.periods) == list(map(str, labels))
    assert panel.season == season
    assert_same_estimates(panel, ko.read_panel(LONG_TABLE))
