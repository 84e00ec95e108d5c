"""The variance and bias bound of a regression's contrasts, which several variance methods share."""

from knockon.estimators.base import Batch
from knockon.estimators.variance import guarded
from knockon.estimators.variance.base import RegressionEstimates
from knockon.estimators.variance.hac import NetworkHAC
from knockon.estimators.variance.sandwich import RobustVariance, compute_robust_variance
from knockon.numerics.arrays import Floats


def compute_regression_variance(
    batch: Batch, regression: RegressionEstimates
) -> tuple[Floats, RobustVariance]:
    """Compute the HC2 variance, by cluster or stratum if there are any.

    The scores of a response model, or of a comparison of whole neighbourhoods, are correlated across ties.
    Their variance is therefore at least the network HAC variance.

    Returns:
        The variance, shape (R, contrasts), and the sandwich variance that it derives from.
    """
    analysis = batch.analysis
    estimand = regression.estimand
    robust = compute_robust_variance(batch, regression.fit, regression.units, regression.clustering, estimand)
    has_correlated_scores = estimand is None or estimand.exposures.mapping.is_all_or_none
    if has_correlated_scores and analysis.network.undirected_adjacency.nnz and not robust.stratified:
        hac_variance = analysis.once(NetworkHAC, regression.clustering)(robust.scores, regression.units)
        return guarded.floor_at_hac(robust.variance, hac_variance), robust
    return robust.variance, robust


def compute_regression_bias_bound(batch: Batch, regression: RegressionEstimates) -> Floats | float:
    """Return the bias bound, shape (R,). A response model has none, as it extrapolates to every unit."""
    if regression.estimand is None:
        return 0
    return guarded.compute_bias_bound(regression.estimand, batch.outcome)
