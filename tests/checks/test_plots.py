import pytest

from knockon.checks.keys import MeasureKey, MeasureKind
from knockon.checks.plots import plot_scores
from knockon.checks.scores import Score


@pytest.mark.parametrize(
    ("key", "expected_position"),
    [
        (MeasureKey(MeasureKind.COLUMN_AUC), 0.5),
        (MeasureKey(MeasureKind.CLOSER_TO_TRAINING, arm="treated"), 0.5),
        (MeasureKey(MeasureKind.COPIES, arm="AUC"), 0.6 / 0.7),
        (MeasureKey(MeasureKind.MARGINAL, "AUC"), 0.6 / 0.7),
    ],
)
def test_plot_scores_origin_depends_on_kind_and_not_on_label(key, expected_position):
    (axes,) = plot_scores([Score(key, score=0.6, floor=0.5, limit=0.7)]).axes
    _, score_markers = axes.collections
    assert score_markers.get_offsets()[0, 0] == pytest.approx(expected_position)
