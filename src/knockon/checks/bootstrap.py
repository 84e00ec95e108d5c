"""Scoring the measures of fidelity, with floors and limits from a cluster bootstrap of the real data."""

from collections.abc import Iterator, Sequence

import numpy as np

from knockon.checks.measures import Measure, build_measures
from knockon.checks.scores import Score
from knockon.checks.unit_statistics import UnitStatistics
from knockon.numerics.arrays import Floats, Ints

BOOTSTRAP_SAMPLE_COUNT = 60
LIMIT_QUANTILE = 0.95


def score_measures(
    real: UnitStatistics, generated: UnitStatistics, limit_factor: float, rng: np.random.Generator
) -> Iterator[Score]:
    """Yield the discrepancy between `real` and `generated` in each measure.

    The floor is the mean discrepancy between two bootstrap samples of `real`, and the limit is `limit_factor`
    times its 95% quantile. A measure that is undefined in all pairs of bootstrap samples is omitted.
    """
    bootstrap_weights = [_draw_bootstrap_weights(real.clusters, rng) for _ in range(BOOTSTRAP_SAMPLE_COUNT)]
    for measure, generated_measure in zip(
        build_measures(real, real), build_measures(generated, real), strict=True
    ):
        discrepancies = _compute_bootstrap_discrepancies(measure, bootstrap_weights)
        if not len(discrepancies):
            continue
        limit = limit_factor * float(np.quantile(discrepancies, LIMIT_QUANTILE))
        if not discrepancies.any():
            # A share that is zero in the data is zero in every bootstrap sample: use the rule of three.
            limit = 3 / len(real)
        real_value = measure.evaluate(np.ones(len(real)))
        generated_value = generated_measure.evaluate(np.ones(len(generated)))
        discrepancy = measure.reduce(abs(np.atleast_1d(real_value) - generated_value))
        score = Score(measure.key, discrepancy, floor=float(discrepancies.mean()), limit=limit)
        if isinstance(real_value, float) and isinstance(generated_value, float):
            score = score._replace(real=real_value, twin=generated_value)
        yield score


def _draw_bootstrap_weights(clusters: Ints, rng: np.random.Generator) -> Floats:
    """Return the number of times that one bootstrap sample includes each unit's cluster, shape (N,)."""
    cluster_count = clusters.max() + 1
    sampled_clusters = rng.integers(cluster_count, size=cluster_count)
    return np.bincount(sampled_clusters, minlength=cluster_count)[clusters].astype(float)


def _compute_bootstrap_discrepancies(measure: Measure, bootstrap_weights: Sequence[Floats]) -> Floats:
    """Return the finite discrepancies between all pairs of bootstrap samples."""
    values = np.array([np.atleast_1d(measure.evaluate(weights)) for weights in bootstrap_weights])
    discrepancies = np.concatenate(
        [measure.reduce(abs(values[:index] - values[index]), axis=1) for index in range(1, len(values))]
    )
    return discrepancies[np.isfinite(discrepancies)]
