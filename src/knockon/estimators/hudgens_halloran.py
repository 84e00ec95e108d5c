"""The estimator of Hudgens and Halloran (2008) for the contrasts in `estimands.two_stage`.

Notation: N units, n of them in scope, C clusters and k covariates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from knockon.designs.complete import CompleteLottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.errors import InputError
from knockon.estimands.two_stage import (
    ArmMean,
    ClusterStatistic,
    TwoStageContrast,
    TwoStagePopulation,
    compute_unit_weights,
)
from knockon.estimators.base import ROW_VALUE_FIELDS, Analysis, Batch, Row
from knockon.estimators.covariates import build_covariate_matrix
from knockon.estimators.diagnostics import Diagnostic, Flags, attach_diagnostics, get_diagnostics
from knockon.estimators.strata import Strata, StratifiedVariance
from knockon.estimators.two_stage_adjustment import CovariateAdjustment, adjust_for_covariates
from knockon.estimators.variance import get_variance_method
from knockon.estimators.variance.intervals import compute_shrinkage_interval
from knockon.estimators.variance.sandwich import (
    ZERO_VARIANCE_TOLERANCE,
    compute_central_moments,
    compute_pooled_moments,
    mask_degenerate_variance,
)
from knockon.numerics.arrays import Bools, Floats, Ints, mean_by_code, safe_divide

NAME = "hudgens-halloran"
DIFFERENCE_SIGNS = {ClusterStatistic.TREATED_MEAN: 1, ClusterStatistic.UNTREATED_MEAN: -1}
RESIDUAL_RELATIVE_TOLERANCE = 1e-9  # of the outcome's range; smaller residuals are rounding error


def hudgens_halloran(batch: Batch) -> Iterator[Row]:
    """Differences between means of cluster means, with standard errors by cluster. It needs no ties."""
    for population, group in groupby(batch.analysis.two_stage_contrasts, lambda item: item.population):
        contrasts = list(group)
        rows_by_replication = []
        for replication in range(len(batch)):
            fit = TwoStageFit.from_batch(batch, population, replication)
            rows_by_replication.append([fit.estimate(contrast).row for contrast in contrasts])
        yield from map(concatenate_rows, zip(*rows_by_replication, strict=True))


def concatenate_rows(rows: Sequence[Row]) -> Row:
    """Join rows of one contrast along the replications, keeping their diagnostics."""
    values = {name: np.concatenate([getattr(row, name) for row in rows]) for name in ROW_VALUE_FIELDS}
    flags: Flags = {diagnostic: True for row in rows for diagnostic in get_diagnostics(row)}
    return attach_diagnostics(Row(rows[0].contrast, **values), flags)


class TwoStageEffect(NamedTuple):
    """One contrast's result in one replication.

    Attributes:
        row: Its arrays have shape (1,).
        influence: The coefficient of each unit's adjusted outcome in the estimate, shape (N,).
    """

    row: Row
    influence: Floats


class _ClusterValues(NamedTuple):
    """One `ClusterStatistic` in every cluster.

    Attributes:
        value: Shape (C,), with NaN where the cluster lacks the units.
        influence: The coefficient of each unit's outcome in its cluster's value, shape (N,).
        variance: The value's variance over the assignments within the cluster, shape (C,).
    """

    value: Floats
    influence: Floats
    variance: Floats


class _TermEstimate(NamedTuple):
    """One `ArmMean`. `estimate` and `influence`, shape (N,), include its sign, and `mean` does not."""

    mean: float
    estimate: float
    variance: float
    influence: Floats
    cluster_count: int


@dataclass(frozen=True, eq=False)
class TwoStageFit:
    """The cluster statistics of one replication, from which each contrast of `population` is estimated.

    Attributes:
        population: The units to average over.
        treatment: Shape (N,).
        cluster_arms: Shape (C,).
        outcome: Shape (N,).
        covariates: The covariates of the units in scope, shape (k, n).
        is_guarded: If False, intervals are normal and use the published variances.
    """

    population: TwoStagePopulation
    treatment: Bools
    cluster_arms: Ints
    outcome: Floats
    covariates: Floats
    is_guarded: bool

    @classmethod
    def from_batch(cls, batch: Batch, population: TwoStagePopulation, replication: int) -> Self:
        if batch.cluster_arms is None:
            raise InputError("The treated counts do not show each cluster's arm. Give its column as `arm`.")
        return cls(
            population,
            batch.treatment[replication],
            batch.cluster_arms[replication],
            batch.outcome[replication],
            covariates=batch.analysis.once(_build_covariates, population),
            is_guarded=get_variance_method(batch.analysis).is_guarded,
        )

    def estimate(self, contrast: TwoStageContrast) -> TwoStageEffect:
        """Estimate one of the contrasts of `population`."""
        adjustment = self._adjustment
        terms = [self._estimate_term(contrast, term) for term in contrast.terms]
        estimate = 0.0
        variance = 0.0
        influence = np.zeros(len(self.outcome))
        for term in terms:
            estimate += term.estimate
            variance += term.variance
            influence += term.influence
        # The degrees of freedom of the smaller arm are valid for any ratio of the two arms' variances.
        df = float(min(term.cluster_count for term in terms) - 1)

        strata = self._get_strata(contrast)
        if strata and np.isfinite(variance):
            variance, stratified_df = self._compute_stratified_variance(strata, terms, influence)
            df = min(df, stratified_df)

        variance += np.square(adjustment.covariates @ influence @ adjustment.slope_scores).sum()
        remaining_df_share = 1 if contrast.is_within_arm else adjustment.remaining_df_share
        variance /= remaining_df_share
        df = np.fmax(df * remaining_df_share, 1)

        row = Row.of(contrast.name, np.array([estimate]), np.array([variance]))
        if self.is_guarded:
            row = self._guard_interval(contrast, row, df, influence)
        if np.isnan(mask_degenerate_variance(row.std_error**2, influence, adjustment.unadjusted_variance)):
            row = Row.of(contrast.name, row.estimate, np.array([np.nan]))
        row = attach_diagnostics(row, {Diagnostic.NO_RESIDUAL_DF: np.isnan(remaining_df_share)})
        return TwoStageEffect(row, influence)

    @property
    def _lottery(self) -> TwoStageLottery:
        return self.population.lottery

    @cached_property
    def _adjustment(self) -> CovariateAdjustment:
        return adjust_for_covariates(
            self.population, self.treatment, self.cluster_arms, self.outcome, self.covariates
        )

    @cached_property
    def _unit_weights(self) -> dict[ClusterStatistic, Floats]:
        return compute_unit_weights(self.population, self.treatment, self.cluster_arms)

    @cached_property
    def _cluster_values(self) -> dict[ClusterStatistic, _ClusterValues]:
        values = {
            statistic: _compute_cluster_means(self._lottery.clusters, self._adjustment.outcome, weights)
            for statistic, weights in self._unit_weights.items()
        }
        treated = values[ClusterStatistic.TREATED_MEAN]
        untreated = values[ClusterStatistic.UNTREATED_MEAN]
        values[ClusterStatistic.DIFFERENCE] = _ClusterValues(
            value=treated.value - untreated.value,
            influence=treated.influence - untreated.influence,
            variance=treated.variance + untreated.variance,
        )
        return values

    def _estimate_term(self, contrast: TwoStageContrast, term: ArmMean) -> _TermEstimate:
        """Compute the Hajek mean of a statistic over the clusters of one arm, and its variance."""
        lottery = self._lottery
        if not isinstance(lottery.arm_lotteries[term.arm], CompleteLottery):
            return self._estimate_pooled_term(contrast, term)
        values = self._cluster_values[term.statistic]
        is_observed = (
            contrast.is_cluster_included & (self.cluster_arms == term.arm) & np.isfinite(values.value)
        )
        existence_probabilities = self.population.existence_probabilities[term.statistic, term.arm]
        probabilities = (lottery.arm_probabilities[:, term.arm] * existence_probabilities)[is_observed]
        weights = safe_divide(1 / probabilities, np.sum(1 / probabilities))
        mean = weights @ values.value[is_observed] if is_observed.any() else np.nan

        cluster_variances = safe_divide((values.value[is_observed] - mean) ** 2, 1 - weights, np.nan)
        within_variances = values.variance[is_observed]
        if contrast.is_within_arm and np.isfinite(within_variances).all():
            # The finite-population correction of two-stage sampling.
            cluster_variances = (1 - probabilities) * cluster_variances + probabilities * within_variances

        cluster_weights = np.zeros(len(self.cluster_arms))
        cluster_weights[is_observed] = weights
        return _TermEstimate(
            mean=mean,
            estimate=term.sign * mean,
            variance=float(weights**2 @ cluster_variances),
            influence=term.sign * cluster_weights[lottery.clusters] * values.influence,
            cluster_count=int(is_observed.sum()),
        )

    def _estimate_pooled_term(self, contrast: TwoStageContrast, term: ArmMean) -> _TermEstimate:
        """Compute a term from Hajek means over all units of an arm that does not completely randomize them.

        If the treated count is random, a difference within one cluster is biased: given the
        count, a treated unit has fewer treated peers than an untreated one.
        """
        clusters = self._lottery.clusters
        is_in_arm = contrast.is_cluster_included & (self.cluster_arms == term.arm)
        cluster_sizes = np.bincount(clusters, self.population.scope)
        cluster_weights = safe_divide(is_in_arm, self._lottery.arm_probabilities[:, term.arm] * cluster_sizes)
        signs = DIFFERENCE_SIGNS if term.statistic is ClusterStatistic.DIFFERENCE else {term.statistic: 1}
        outcome = self._adjustment.outcome
        mean = 0.0
        influence = np.zeros(len(outcome))
        cluster_scores = np.zeros(len(is_in_arm))
        cluster_counts = []
        for statistic, sign in signs.items():
            weights = cluster_weights[clusters] * self._unit_weights[statistic]
            shares = safe_divide(weights, weights.sum(), np.nan)
            side_mean = float(shares @ outcome)
            leverage = np.bincount(clusters, shares)
            totals = np.bincount(clusters, shares * (outcome - side_mean))
            cluster_scores += sign * safe_divide(totals, np.sqrt((1 - leverage).round(9)), np.nan)
            mean += sign * side_mean
            influence += sign * np.nan_to_num(shares)
            cluster_counts.append(np.count_nonzero(leverage > 0))
        variance = float(cluster_scores @ cluster_scores)
        return _TermEstimate(
            mean, term.sign * mean, variance, term.sign * influence, int(min(cluster_counts))
        )

    def _get_strata(self, contrast: TwoStageContrast) -> Strata | None:
        """Return the blocks of clusters, if the variance of `contrast` is to allow for them."""
        block_count = len(self._lottery.arm_counts)
        if not self.is_guarded or contrast.is_within_arm or block_count == 1:
            return None
        return Strata.from_lottery(self._lottery)

    def _compute_stratified_variance(
        self, strata: Strata, terms: Sequence[_TermEstimate], influence: Floats
    ) -> tuple[float, float]:
        """Return the variance under blocked assignment of the clusters, and its degrees of freedom."""
        scores = np.zeros(len(influence))
        for term in terms:
            scores += term.influence * (self._adjustment.outcome - term.mean)
        all_units = np.arange(len(influence))
        stratified = StratifiedVariance(strata, self.cluster_arms[None], all_units, influence[None])
        variances, *_ = stratified(scores[None])
        return variances[0], stratified.df[0]

    def _guard_interval(self, contrast: TwoStageContrast, row: Row, df: float, influence: Floats) -> Row:
        """Shrink the variance towards the one implied by the pooled residuals of all units in scope."""
        clusters = self._lottery.clusters[self.population.scope]
        blocks = clusters if contrast.is_within_arm else self._lottery.cluster_blocks[clusters]
        residuals = self._compute_residuals(blocks)
        residual_df = max(len(residuals) - len(np.unique(blocks)), 1)
        pooled = compute_pooled_moments(
            influence[None], compute_central_moments(residuals[None], residual_df)
        )
        is_degenerate = row.std_error**2 <= ZERO_VARIANCE_TOLERANCE * pooled.variance
        variance = np.where(is_degenerate, pooled.variance, row.std_error**2)
        guarded_row = compute_shrinkage_interval(
            row.contrast, row.estimate, variance, variance, np.array([df]), pooled
        )
        return attach_diagnostics(guarded_row, {Diagnostic.POOLED_VARIANCE: is_degenerate})

    def _compute_residuals(self, blocks: Ints) -> Floats:
        """Centre the adjusted outcome within each arm and treatment, and then within `blocks`, shape (n,).

        If no variation remains, it is centred on its overall mean instead.
        """
        scope = self.population.scope
        outcome = self._adjustment.outcome[scope]
        cells = 2 * self.cluster_arms[self._lottery.clusters[scope]] + self.treatment[scope]
        residuals = outcome
        for codes in (cells, blocks):
            residuals = residuals - mean_by_code(codes, residuals, codes.max() + 1)[codes]
        if abs(residuals).max() <= RESIDUAL_RELATIVE_TOLERANCE * np.ptp(outcome):
            return outcome - outcome.mean()
        return residuals


def _build_covariates(analysis: Analysis, population: TwoStagePopulation) -> Floats:
    return build_covariate_matrix(
        analysis.network, analysis.covariates, False, np.flatnonzero(population.scope)
    )


def _compute_cluster_means(clusters: Ints, outcome: Floats, weights: Floats) -> _ClusterValues:
    """Compute each cluster's weighted mean and its HC2 variance. The arguments have shape (N,)."""
    weight_totals = np.bincount(clusters, weights)
    shares = safe_divide(weights, weight_totals[clusters])
    means = np.where(weight_totals > 0, np.bincount(clusters, shares * outcome), np.nan)
    unit_variances = safe_divide((shares * (outcome - means[clusters])) ** 2, 1 - shares, np.nan)
    return _ClusterValues(means, shares, np.bincount(clusters, unit_variances).astype(float))
