"""The measures of fidelity: the statistics that are compared between real and generated data."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knockon.checks.keys import MeasureKey, MeasureKind
from knockon.checks.unit_statistics import UnitStatistics
from knockon.checks.weighted_statistics import (
    WeightedStatistic,
    build_distribution_statistic,
    compute_assortativity,
    compute_difference_in_means,
    compute_mean,
    compute_pairwise_correlations,
    compute_ratio,
    compute_slope,
    compute_standard_deviation,
    impute_means,
)

# By column of `UnitStatistics.network_statistics`.
NETWORK_DISTRIBUTION_KINDS = {
    "degree": MeasureKind.DEGREE_DISTRIBUTION,
    "clustering": MeasureKind.CLUSTERING_DISTRIBUTION,
    "two_hop_reach": MeasureKind.TWO_HOP_REACH_DISTRIBUTION,
}
# By column of `UnitStatistics.residuals`.
ADJUSTED_EFFECT_KINDS = {
    "treatment": MeasureKind.ADJUSTED_DIRECT_EFFECT,
    "neighbour_share": MeasureKind.ADJUSTED_SPILLOVER_EFFECT,
}


class Measure(NamedTuple):
    """One statistic of one data set, as a function of the units' weights.

    Attributes:
        key: Identifies the measure.
        evaluate: Maps unit weights, shape (N,), to a number or a vector.
        reduce: Reduces the absolute differences between two such vectors to one score. It accepts `axis`.
    """

    key: MeasureKey
    evaluate: WeightedStatistic
    reduce: Callable[..., Any] = np.max

    @property
    def label(self) -> str:
        """The measure's name in rows and plots."""
        return self.key.label


def build_measures(data: UnitStatistics, real: UnitStatistics) -> list[Measure]:
    """Return the measures of `data`. `real` determines their keys and order, so that lists can be paired."""
    return [
        *_iter_marginal_measures(data, real),
        *_iter_network_measures(data, real),
        *_iter_outcome_measures(data, real),
        *_iter_effect_measures(data, real),
        *_iter_correlation_measures(data),
    ]


def _iter_marginal_measures(data: UnitStatistics, real: UnitStatistics) -> Iterator[Measure]:
    for name in real.list_reportable_columns():
        statistic = build_distribution_statistic(data.table[name], real.table[name])
        yield Measure(MeasureKey(MeasureKind.MARGINAL, name), statistic)
    real_arms = real.split_arms(real)
    for arm, mask in data.split_arms(real).items():
        for name in real.list_reportable_columns(real_arms[arm]):
            if name != mask.name:
                statistic = build_distribution_statistic(data.table[name], real.table[name], mask)
                yield Measure(MeasureKey(MeasureKind.CONDITIONAL_MARGINAL, name, arm), statistic)


def _iter_network_measures(data: UnitStatistics, real: UnitStatistics) -> Iterator[Measure]:
    if not real.has_ties:
        return
    units = data.network_statistics
    real_units = real.network_statistics
    statistics: dict[MeasureKind, WeightedStatistic] = {
        MeasureKind.DEGREE_MEAN: partial(compute_mean, units.degree),
        MeasureKind.DEGREE_SD: partial(compute_standard_deviation, units.degree),
        MeasureKind.ISOLATED_SHARE: partial(compute_mean, units.degree == 0),
        MeasureKind.TRANSITIVITY: partial(compute_ratio, units.triangle_count, units.wedge_count),
        MeasureKind.TWO_HOP_REACH_MEAN: partial(compute_mean, units.two_hop_reach),
        MeasureKind.MODULARITY: partial(compute_ratio, units.modularity, units.undirected_degree),
    }
    is_directed = (real_units.degree != real_units.undirected_degree).any()
    if is_directed:
        statistics[MeasureKind.RECIPROCITY] = partial(compute_ratio, units.reciprocated_degree, units.degree)
    for kind, statistic in statistics.items():
        yield Measure(MeasureKey(kind), statistic)

    for name in real.list_reportable_columns():
        if name == data.treatment_column:
            continue
        kind = MeasureKind.OUTCOME_ASSORTATIVITY if name == data.outcome_column else MeasureKind.HOMOPHILY
        statistic = partial(
            compute_assortativity, data.table[name], data.neighbour_counts[name], data.neighbour_sums[name]
        )
        yield Measure(MeasureKey(kind, name), statistic)

    for name, kind in NETWORK_DISTRIBUTION_KINDS.items():
        yield Measure(MeasureKey(kind), build_distribution_statistic(units[name], real_units[name]))


def _iter_outcome_measures(data: UnitStatistics, real: UnitStatistics) -> Iterator[Measure]:
    """Yield the treated share, and the summaries of the outcome over both arms."""
    if data.treatment_column:
        treatment = data.table[data.treatment_column]
        yield Measure(MeasureKey(MeasureKind.TREATED_SHARE), partial(compute_mean, treatment))
    if data.outcome_column not in real.list_reportable_columns():
        return
    outcome = data.table[data.outcome_column]
    is_zero = (outcome == 0).where(outcome.notna())
    yield Measure(MeasureKey(MeasureKind.OBSERVED_OUTCOME_SHARE), partial(compute_mean, outcome.notna()))
    yield Measure(MeasureKey(MeasureKind.OUTCOME_MEAN), partial(compute_mean, outcome))
    yield Measure(MeasureKey(MeasureKind.OUTCOME_SD), partial(compute_standard_deviation, outcome))
    yield Measure(MeasureKey(MeasureKind.ZERO_OUTCOME_SHARE), partial(compute_mean, is_zero))


def _iter_effect_measures(data: UnitStatistics, real: UnitStatistics) -> Iterator[Measure]:
    """Yield the unadjusted and the adjusted effects, if the outcome is reportable in both real arms."""
    if not data.treatment_column:
        return
    real_masks = real.split_arms(real).values()
    if any(data.outcome_column not in real.list_reportable_columns(mask) for mask in real_masks):
        return
    outcome = data.table[data.outcome_column]
    treatment = data.table[data.treatment_column]
    yield Measure(
        MeasureKey(MeasureKind.DIFFERENCE_IN_MEANS), partial(compute_difference_in_means, outcome, treatment)
    )
    residuals = data.residuals.to_numpy()
    for index, name in enumerate(data.residuals.columns.drop("outcome")):
        yield Measure(MeasureKey(ADJUSTED_EFFECT_KINDS[name]), partial(compute_slope, residuals, index))


def _iter_correlation_measures(data: UnitStatistics) -> Iterator[Measure]:
    numeric_table = data.encode_numeric()
    if len(numeric_table.columns) > 1:
        statistic = partial(compute_pairwise_correlations, impute_means(numeric_table))
        yield Measure(MeasureKey(MeasureKind.CORRELATION_ERROR), statistic, reduce=np.mean)
