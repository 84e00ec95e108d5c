import re

import duckdb
import pandas as pd
import pytest

import knockon as ko
from tests.support.panel_tables import LONG_TABLE, REFERENCE_PANEL, assert_same_estimates
from tests.support.paths import REPOSITORY_ROOT


@pytest.fixture(scope="module")
def arm_summaries():
    """The result of the query in the documentation."""
    query = re.search(r"```sql\n(.*?)```", (REPOSITORY_ROOT / "docs/rollouts.md").read_text(), re.S)[1]
    return duckdb.from_df(LONG_TABLE).query("panel", query).df()


@pytest.fixture(scope="module")
def pooled_panel():
    summaries = LONG_TABLE.groupby("period").agg(
        units=("unit", "size"), mean=("outcome", "mean"), treated_share=("treatment", "mean")
    )
    return ko.read_panel(summaries)


@pytest.mark.parametrize("method", ["fo-cmp", "ho-cmp", "difference-in-means", "polyfit"])
def test_summaries_by_arm_give_same_estimates_as_rows(arm_summaries, method):
    assert_same_estimates(ko.read_panel(arm_summaries), REFERENCE_PANEL, method)


def test_summaries_by_arm_give_intervals_that_cover_true_effects(arm_summaries):
    last_period = ko.rollout(ko.read_panel(arm_summaries)).tidy().iloc[-1]
    assert last_period.direct_low < 1 < last_period.direct_high
    assert last_period.conf_low < 1 < last_period.conf_high


def test_summaries_of_several_outcomes_are_selected_by_name(arm_summaries):
    summaries = pd.concat([arm_summaries.assign(outcome="a"), arm_summaries.assign(outcome="b", mean=0)])
    assert_same_estimates(ko.read_panel(summaries, outcome="a"), REFERENCE_PANEL, "ho-cmp")


def test_pooled_summaries_give_same_first_order_estimates_as_rows(pooled_panel):
    assert_same_estimates(pooled_panel, REFERENCE_PANEL, "fo-cmp")


def test_pooled_summaries_identify_no_direct_effect(pooled_panel):
    assert "No direct effect is identified" in ko.rollout(pooled_panel).summary()


@pytest.mark.parametrize(("method", "message"), [("ho-cmp", "'variance'"), ("event-study", "not summaries")])
def test_pooled_summaries_with_method_that_needs_more_raise(pooled_panel, method, message):
    with pytest.raises(ko.InputError, match=message):
        ko.rollout(pooled_panel, method=method)
