import numpy as np

from knockon.checks.bootstrap import score_measures
from knockon.checks.keys import MeasureKey, MeasureKind
from knockon.checks.scores import drop_undefined_scores
from tests.support.check_tables import compute_unit_statistics, draw_table


def compare_two_tables(rng, shift):
    """Return whether each measure passes, by key."""
    real = compute_unit_statistics(draw_table(rng, 600))
    other = compute_unit_statistics(draw_table(rng, 600, shift), real)
    return {score.key: score.passed for score in drop_undefined_scores(score_measures(real, other, 1, rng))}


def test_score_measures_same_distribution_passes_at_nominal_rate():
    rng = np.random.default_rng(0)
    pass_rates = [np.mean(list(compare_two_tables(rng, shift=0).values())) for _ in range(8)]
    assert 0.88 < np.mean(pass_rates) < 0.995


def test_score_measures_shifted_column_fails():
    passed = compare_two_tables(np.random.default_rng(0), shift=0.4)
    assert not passed[MeasureKey(MeasureKind.MARGINAL, "a")]
