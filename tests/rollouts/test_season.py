import pytest

import knockon as ko
from knockon.worlds import DYNAMIC_WORLDS
from tests.support.rollout_panels import simulate_rollout


def test_detect_season_weekly_cycle_reports_seven_periods():
    summary = ko.rollout(simulate_rollout(DYNAMIC_WORLDS["season"]).panel).summary()
    assert "a cycle of 7 periods" in summary


@pytest.mark.parametrize("world_name", ["sin", "no-interference"])
def test_detect_season_no_cycle_reports_only_trend(world_name):
    summary = ko.rollout(simulate_rollout(DYNAMIC_WORLDS[world_name]).panel).summary()
    assert "It allows for a trend." in summary
    assert "a cycle" not in summary
