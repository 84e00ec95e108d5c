"""The published algorithms against stored reference values."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import knockon as ko
from knockon.rollouts import MessagePassing, first_order
from tests.support.rollout_panels import PANEL_CASE_DIRECTORIES

METHOD_BY_REFERENCE_KEY = {
    "fo_cmp_tte": "fo-cmp",
    "ho_cmp_tte": "ho-cmp",
    "fo_cmp_tte_anchored": MessagePassing(first_order, moments=1, anchored=True),
    "ho_cmp_tte_anchored": MessagePassing(anchored=True, regressor=LinearRegression()),
    "dm": "difference-in-means",
    "ht": "horvitz-thompson",
}


@pytest.fixture(scope="module", params=PANEL_CASE_DIRECTORIES, ids=lambda path: path.name)
def reference_case(request):
    """A panel, and its expected estimates by key."""
    directory = request.param
    return ko.read_panel(directory / "panel.csv.gz"), json.loads((directory / "expected.json").read_text())


@pytest.mark.parametrize("key", METHOD_BY_REFERENCE_KEY)
def test_rollout_matches_reference_in_every_period(reference_case, key):
    panel, expected = reference_case
    rows = ko.rollout(panel, method=METHOD_BY_REFERENCE_KEY[key], shares=[0.1, 0.2, 0.4, 0.5]).tidy()
    np.testing.assert_allclose(rows.estimate, np.array(expected[key], dtype=float), rtol=1e-6, atol=1e-8)


def test_polyfit_matches_reference_in_last_period(reference_case):
    panel, expected = reference_case
    rows = ko.rollout(panel, method="polyfit").tidy()
    assert rows.estimate.iloc[-1] == pytest.approx(expected["polyfit_final"])
