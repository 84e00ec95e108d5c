"""Least squares with block fixed effects, and its robust, clustered or network HAC standard errors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from knockon.analysis.regress.models import RegressionModel
from knockon.designs.base import factorize_column
from knockon.errors import InputError
from knockon.estimators.base import Analysis, Row
from knockon.estimators.clustering import get_clustering
from knockon.estimators.covariates import build_covariate_matrix
from knockon.estimators.variance.hac import NetworkHAC
from knockon.estimators.variance.intervals import compute_regression_interval
from knockon.estimators.variance.sandwich import (
    compute_bell_mccaffrey_df,
    compute_central_moments,
    compute_pooled_moments,
    mask_degenerate_variance,
)
from knockon.exposures.dependence.pairs import PairLimitError
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.grouping import build_indicator_matrix, sum_by_code
from knockon.numerics.least_squares import Fit, fit_least_squares

MIN_GROUP_COUNT = 20  # in the population, for errors to be clustered by group by default
MAX_NESTED_CELL_SIZE = 4  # counting a fixed effect nested in a cluster overstates its variance by n / (n - 1)
MIN_CONVENTIONAL_DF = 30  # below it, HC1's interval undercovers, and is no narrower than HC2's
CONSTANT_TOLERANCE = 1e-10  # relative variation below which the fixed effects absorb a variable

type Adjustment = Literal["expected", "degree", "none"]


class Coefficients(NamedTuple):
    """The fitted coefficients of a model's K terms.

    Attributes:
        row: Their estimates and intervals, each of shape (K,).
        influence: The weight of each unit's outcome in each coefficient, shape (K, N).
        has_variation: Whether the outcome varies within the fixed effects.
    """

    row: Row
    influence: Floats
    has_variation: bool

    def get_statistics(self, term_index: int) -> list[float]:
        """Return one term's estimate, standard error, interval limits and p-value, in `Row`'s order."""
        row = self.row
        columns = (row.estimate, row.std_error, row.conf_low, row.conf_high, row.p_value)
        return [column[term_index] for column in columns]

    @property
    def identified_indices(self) -> list[int]:
        return np.flatnonzero(np.isfinite(self.row.estimate)).tolist()


@dataclass(frozen=True, eq=False)
class RegressionFitter:
    """The population, fixed effects, controls and error structure that all the regressions share."""

    analysis: Analysis
    block_column: str | None
    cluster_column: str | None
    adjustment: Adjustment

    @cached_property
    def error_clusters(self) -> Ints | None:
        """The codes by which errors are clustered, shape (N,), or None for network HAC."""
        network = self.analysis.network
        if self.cluster_column:
            return factorize_column(network, self.cluster_column, self.analysis.included)[0]
        if self.analysis.clusters is not None:
            return self.analysis.clusters
        if len(np.unique(network.groups[self.analysis.included])) >= MIN_GROUP_COUNT:
            return network.groups
        return None if network.adjacency.nnz else np.arange(len(network))

    def count_error_clusters(self, mask: Bools) -> int:
        """Count the clusters of the units in `mask`. Under network HAC, each unit counts as one."""
        return int(mask.sum()) if self.error_clusters is None else len(np.unique(self.error_clusters[mask]))

    def fit_model(self, model: RegressionModel, outcome: Floats) -> Coefficients:
        """Regress `outcome`, shape (N,), over the included units for which it is not NaN."""
        units = np.flatnonzero(self.analysis.included & np.isfinite(outcome))
        term_count = len(model.terms)
        variables = np.array([outcome, *(term.values for term in model.terms), *self._list_controls(model)])
        covariates = build_covariate_matrix(self.analysis.network, model.covariates, False, units)
        variables = np.vstack([variables[:, units], covariates])
        cells = self._get_fixed_effect_cells(model, units)
        demeaned = _demean_within_cells(variables, cells)
        response = demeaned[0]
        regressors = demeaned[1:]
        fit = fit_least_squares(regressors[None], response[None], np.eye(term_count, len(regressors)))
        influence = np.zeros((term_count, len(outcome)))
        influence[:, units] = fit.influence[0]
        row = self._compute_intervals(model.name, fit, response, units, cells)
        return Coefficients(row, influence, has_variation=bool(response.any()))

    def _list_controls(self, model: RegressionModel) -> list[Floats]:
        if self.adjustment == "expected":
            return [term.expected_values for term in model.terms]
        if self.adjustment == "degree" and len(model.terms) > 1:
            return [self.analysis.network.count_neighbours(self.analysis.lottery.eligible)]
        return []

    @cached_property
    def _block_cells(self) -> Ints:
        """Each block has one fixed effect for its eligible units and one for the others."""
        eligible = self.analysis.lottery.eligible.astype(int)
        if not self.block_column:
            return eligible
        labels = self.analysis.network.get_column(self.block_column)
        return 2 * pd.factorize(labels, use_na_sentinel=False)[0] + eligible

    def _get_fixed_effect_cells(self, model: RegressionModel, units: Ints) -> Ints:
        cells = self._block_cells
        if model.strata is not None:
            cells = cells * (model.strata.max() + 1) + model.strata
        return np.unique(cells[units], return_inverse=True)[1]

    @cached_property
    def _hac(self) -> NetworkHAC:
        try:
            return NetworkHAC(self.analysis, get_clustering(self.analysis))
        except PairLimitError as error:
            raise InputError(
                "Too many units are within two ties for HAC errors. Give `regress(cluster=...)`."
            ) from error

    def _compute_intervals(self, name: str, fit: Fit, response: Floats, units: Ints, cells: Ints) -> Row:
        """Return conventional errors, with intervals that also allow for heavy tails and dominant units."""
        estimates = fit.estimates[0]
        influence = fit.influence[0]
        variance, df = self._compute_variance(fit, units, cells)
        variance = mask_degenerate_variance(variance, influence, float(np.mean(response**2)))
        leverage = fit.leverage + 1 / np.bincount(cells)[cells]
        interval_variance = variance
        if self.error_clusters is None or len(np.unique(self.error_clusters[units])) == len(units):
            effective_df = compute_bell_mccaffrey_df(replace(fit, leverage=leverage, hat_factors=None))[0]
            is_small_sample = effective_df < MIN_CONVENTIONAL_DF
            hc2 = np.square(influence) @ safe_divide(fit.residuals[0] ** 2, (1 - leverage[0]).round(9))
            interval_variance = np.where(is_small_sample, np.maximum(variance, hc2), variance)
            df = np.where(is_small_sample, np.minimum(df, effective_df), df)
        moments = compute_pooled_moments(
            influence, compute_central_moments(fit.residuals, (1 - leverage).sum())
        )
        row = compute_regression_interval(name, estimates, interval_variance, df + 0 * estimates, moments)
        return row._replace(std_error=np.sqrt(variance))

    def _compute_variance(self, fit: Fit, units: Ints, cells: Ints) -> tuple[Floats, Floats | float]:
        """Return the variance of each coefficient, and its degrees of freedom."""
        scores = (fit.influence * fit.residuals)[0]
        residual_df = len(units) - round(fit.leverage.sum()) - cells.max() - 1
        correction = safe_divide(len(units) - 1, residual_df, np.nan)
        if self.error_clusters is None:
            variance = np.maximum(self._hac(scores, units), np.vecdot(scores, scores))
            return variance * correction, max(residual_df, 1)

        labels, clusters = np.unique(self.error_clusters[units], return_inverse=True)
        cluster_count = len(labels)
        if cluster_count < 2:
            raise InputError("Clustered errors need at least two clusters.")
        squared_scores = sum_by_code(clusters, scores, cluster_count) ** 2
        if self.analysis.clusters is not None:
            variance, df = _correct_for_cluster_leverage(squared_scores, fit, clusters, cells)
            return variance * correction, df
        if cluster_count < len(units):
            nested_count = _count_small_nested_cells(cells, clusters)
            correction = safe_divide(len(units) - 1, residual_df + nested_count, np.nan)
        variance = squared_scores.sum(axis=1) * cluster_count / (cluster_count - 1) * correction
        return variance, max(min(cluster_count - 1, residual_df), 1)


def _demean_within_cells(variables: Floats, cells: Ints) -> Floats:
    """Subtract each cell's mean from `variables`, shape (P, n). One that the cells absorb becomes zero."""
    cell_means = sum_by_code(cells, variables, int(cells.max()) + 1) / np.bincount(cells)
    demeaned = variables - cell_means[:, cells]
    is_absorbed = abs(demeaned).max(axis=1) <= CONSTANT_TOLERANCE * abs(variables).max(axis=1)
    demeaned[is_absorbed] = 0
    return demeaned


def _count_small_nested_cells(cells: Ints, clusters: Ints) -> int:
    """Count the small fixed-effect cells that lie within one cluster, and so use no degree of freedom."""
    overlap = (build_indicator_matrix(cells).T @ build_indicator_matrix(clusters)).tocsr()
    is_nested = np.diff(overlap.indptr) == 1
    return int(np.sum(np.bincount(cells)[is_nested] <= MAX_NESTED_CELL_SIZE))


def _correct_for_cluster_leverage(
    squared_scores: Floats, fit: Fit, clusters: Ints, cells: Ints
) -> tuple[Floats, Floats]:
    """Return the variance and degrees of freedom where the design assigns clusters.

    The fixed effects and controls then use up the clusters' degrees of freedom, not the units'.

    Args:
        squared_scores: The square of each coefficient's total score in each cluster, shape (K, C).
    """
    squared_overlap = (
        (build_indicator_matrix(clusters).T @ build_indicator_matrix(cells)).astype(float).power(2)
    )
    fixed_effect_leverage = squared_overlap @ (1 / np.bincount(cells)) / np.bincount(clusters)
    leverage = fit.compute_cluster_leverage(clusters, fixed_effect_leverage)[0]
    residual_shares = np.minimum(1 - leverage, 1 - 1 / squared_scores.shape[1]).round(9)
    variance = safe_divide(squared_scores, residual_shares).sum(axis=1)
    variance = np.where(residual_shares.any(axis=1), variance, np.nan)
    return variance, np.maximum(residual_shares.sum(axis=1), 1)
