"""Covariate adjustment for the two-stage estimator.

Notation: N units, n of them in scope, C clusters and k covariates.
"""

from typing import NamedTuple

import numpy as np

from knockon.estimands.two_stage import TwoStagePopulation
from knockon.estimators.covariates import split_by_block
from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.numerics.grouping import build_indicator_matrix, factorize_keys
from knockon.numerics.least_squares import fit_least_squares

MIN_REMAINING_DF = 0.5  # between clusters, after the slopes are fitted


class CovariateAdjustment(NamedTuple):
    """The outcome net of the covariates, and the cost of estimating their slopes.

    Attributes:
        outcome: The adjusted outcome, shape (N,). It is zero for the units out of scope.
        covariates: Shape (k, N), also zero for the units out of scope.
        slope_scores: Each cluster's contribution to the errors of the slopes, shape (k, C).
        remaining_df_share: The share of the between-cluster degrees of freedom that the slopes leave, or NaN
            if they leave none.
        unadjusted_variance: The variance of the outcome before adjustment.
    """

    outcome: Floats
    covariates: Floats
    slope_scores: Floats
    remaining_df_share: float
    unadjusted_variance: float


def adjust_for_covariates(
    population: TwoStagePopulation, treatment: Bools, cluster_arms: Ints, outcome: Floats, covariates: Floats
) -> CovariateAdjustment:
    """Subtract slopes that are fitted within each arm and treatment, with every cluster weighted equally.

    Args:
        population: The units to fit.
        treatment: Shape (N,).
        cluster_arms: Shape (C,).
        outcome: Shape (N,).
        covariates: The covariates of the units in scope, shape (k, n).
    """
    lottery = population.lottery
    scope = population.scope
    cluster_count = len(lottery.cluster_blocks)
    outcome = np.where(scope, outcome, 0)
    unadjusted_variance = float(outcome[scope].var())
    if not len(covariates):
        return CovariateAdjustment(
            outcome, np.zeros((0, len(outcome))), np.zeros((0, cluster_count)), 1, unadjusted_variance
        )

    clusters = lottery.clusters[scope]
    unit_arms = cluster_arms[clusters]
    regressors = split_by_block(covariates, lottery.cluster_blocks[clusters])
    cell_codes, _ = factorize_keys(2 * unit_arms + treatment[scope])
    design_matrix = np.vstack([regressors, cell_codes == np.arange(cell_codes.max() + 1)[:, None]])
    slope_selector = np.eye(len(regressors), len(design_matrix))
    weights = 1 / np.bincount(clusters)[clusters]
    fit = fit_least_squares(design_matrix[None], outcome[None, scope], slope_selector, weights[None])
    slope_scores = (fit.influence[0] * fit.residuals) @ build_indicator_matrix(clusters, cluster_count)

    arm_count = len(np.unique(unit_arms))
    cluster_codes, _ = factorize_keys(clusters)
    slope_df = max(fit.compute_mean_leverage(cluster_codes).sum() - arm_count, 0)
    cluster_df = cluster_codes.max() + 1 - arm_count
    remaining_df_share = 1 - slope_df / cluster_df if cluster_df - slope_df > MIN_REMAINING_DF else np.nan

    padded_regressors = np.zeros((len(regressors), len(outcome)))
    padded_regressors[:, scope] = regressors
    adjusted_outcome = outcome - fit.coefficients[0, : len(regressors)] @ padded_regressors
    return CovariateAdjustment(
        adjusted_outcome, padded_regressors, slope_scores, remaining_df_share, unadjusted_variance
    )
