"""The input and output of an estimator: a `Batch` of replications under one `Analysis`, and `Row`s.

Notation: R replications, N units, C clusters, and a contrast with m arms that compares n of the units.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self, Unpack, get_args

import numpy as np
from scipy import special

from knockon.data import Network
from knockon.designs import Lottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.errors import InputError, check_minimum
from knockon.estimands import Estimand, EstimandOptions, TwoStageContrast, define_estimands
from knockon.estimands.two_stage import (
    TwoStagePopulation,
    define_two_stage_contrasts,
    simulate_unit_probabilities,
)
from knockon.exposures import ExposureDistribution, ExposureMapping
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.grouping import merge_partitions

CONFIDENCE_LEVEL = 0.95  # the confidence level of every interval

type Variance = Literal["guarded", "aronow-samii", "hac", "hac-psd"]

VARIANCES_WITH_BANDWIDTH = ("hac", "hac-psd")


@dataclass(frozen=True, eq=False)
class _Memoized:
    """A base class that caches intermediate results, so that estimators can share them."""

    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def once[T](self, compute: Callable[..., T], *arguments: Hashable, **keywords: Hashable) -> T:
        """Return `compute(self, *arguments, **keywords)`, which is evaluated only on the first call."""
        key = (compute, *arguments, *keywords.items())
        if key not in self._cache:
            self._cache[key] = compute(self, *arguments, **keywords)
        result: T = self._cache[key]
        return result


class Options(EstimandOptions, total=False):
    """The options that define the estimands, and those that configure the estimators.

    Attributes:
        variance: "guarded", the default; "aronow-samii" for the textbook variance of the weighting
            estimators; or "hac" or "hac-psd" for network HAC. The last three give normal intervals.
        bandwidth: For HAC, the largest path length at which two units may be correlated.
        interact: Whether each exposure has its own slopes in `wls` and `ols`.
        degree: Whether regressions adjust for degree. The default is True.
    """

    variance: Variance
    bandwidth: int | None
    interact: bool
    degree: bool


@dataclass(frozen=True, eq=False)
class Analysis(_Memoized):
    """Everything that does not depend on the realized assignment, and so is shared by all replications.

    Attributes:
        network: The units and their ties.
        lottery: The assignment mechanism.
        estimands: The exposure and policy contrasts.
        covariates: The names of the columns that regressions adjust for.
        variance, bandwidth, interact, degree: See `Options`.
    """

    network: Network
    lottery: Lottery
    estimands: Sequence[Estimand]
    covariates: Sequence[str]
    variance: Variance
    bandwidth: int | None
    interact: bool
    degree: bool

    @classmethod
    def from_options(
        cls,
        network: Network,
        lottery: Lottery,
        measured: Bools,
        *,
        covariates: Sequence[str] = (),
        variance: Variance = "guarded",
        bandwidth: int | None = None,
        interact: bool = False,
        degree: bool = True,
        **estimand_options: Unpack[EstimandOptions],
    ) -> Self:
        """Validate the `Options` and define the estimands.

        Args:
            network: The units and their ties.
            lottery: The assignment mechanism.
            measured: Mask of the units that have an outcome, shape (N,).
            covariates: Columns to adjust for. In observational data the group is always one of them.
            variance, bandwidth, interact, degree, estimand_options: See `Options`.
        """
        _check_variance_options(variance, bandwidth, network)
        estimands = define_estimands(network, lottery, measured, **estimand_options)
        covariate_names = list(covariates)
        if not lottery.has_known_probabilities and network.group_count > 1:
            covariate_names.append("group")
        columns = list(dict.fromkeys(map(network.resolve_column, covariate_names)))
        return cls(network, lottery, estimands, columns, variance, bandwidth, interact, degree)

    @property
    def included(self) -> Bools:
        """Mask of the units that are in the requested population and have an outcome, shape (N,)."""
        return self.estimands[0].scope

    @cached_property
    def exposures(self) -> ExposureDistribution:
        """The exposures of the main mapping.

        In order of preference: the stated or default mapping, that of `global`, and own treatment.
        """
        return min(
            (estimand.exposures for estimand in self.estimands),
            key=lambda exposures: (exposures.mapping.is_own_treatment, exposures.mapping.is_all_or_none),
        )

    @property
    def mapping(self) -> ExposureMapping:
        return self.exposures.mapping

    @cached_property
    def clusters(self) -> Ints | None:
        """Codes for the sets of units that share an assignment or a group exposure, shape (N,), or None."""
        groups = (
            None
            if self.mapping.is_all_or_none
            else self.exposures.find_exposure_clusters(self.network.groups)
        )
        return merge_partitions(groups, self.lottery.clusters)

    @property
    def estimable(self) -> list[Estimand]:
        """The estimands that have units to compare."""
        return [estimand for estimand in self.estimands if len(estimand.units)]

    @cached_property
    def two_stage_contrasts(self) -> list[TwoStageContrast]:
        """The two-stage contrasts of the whole population and then of each subgroup; none for other designs.

        Raises:
            InputError: If no eligible unit is included.
        """
        lottery = self.lottery
        if not isinstance(lottery, TwoStageLottery):
            return []
        scopes = {estimand.subgroup: estimand.scope & lottery.eligible for estimand in self.estimands}
        if not scopes[None].any():
            raise InputError(
                "The contrasts of hudgens-halloran average over the eligible units, and none of those in the "
                "population has an outcome."
            )
        contrasts = []
        for subgroup, scope in scopes.items():
            if scope.any():
                existence_probabilities = simulate_unit_probabilities(lottery, scope)
                population = TwoStagePopulation(lottery, scope, existence_probabilities, subgroup)
                contrasts += define_two_stage_contrasts(population)
        return contrasts


def _check_variance_options(variance: str, bandwidth: int | None, network: Network) -> None:
    variance_names = get_args(Variance.__value__)
    if variance not in variance_names:
        raise InputError(f"`variance` must be one of {', '.join(variance_names)}, not {variance!r}.")
    if bandwidth is not None and variance not in VARIANCES_WITH_BANDWIDTH:
        raise InputError(
            f"`bandwidth` belongs to `variance='hac'` or `variance='hac-psd'`; got `variance={variance!r}`."
        )
    if bandwidth and not network.undirected_adjacency.nnz:
        raise InputError(f"`bandwidth={bandwidth}` counts ties, and these data have none.")
    check_minimum(0, bandwidth=bandwidth)


@dataclass(frozen=True, eq=False)
class Batch(_Memoized):
    """R replications of one experiment. Real data are a batch with R = 1.

    Attributes:
        analysis: What the replications have in common.
        treatment: The assignments, shape (R, N).
        outcome: The outcomes, shape (R, N), with NaN for the units that have none.
        cluster_arms: Under a two-stage design, each cluster's arm, shape (R, C), if it is known.
    """

    analysis: Analysis
    treatment: Bools
    outcome: Floats
    cluster_arms: Ints | None = None

    def __len__(self) -> int:
        return len(self.treatment)

    def split(self) -> Iterator[Batch]:
        """Yield each replication as a batch of one."""
        for index in range(len(self)):
            cluster_arms = None if self.cluster_arms is None else self.cluster_arms[[index]]
            yield Batch(self.analysis, self.treatment[[index]], self.outcome[[index]], cluster_arms)

    def view(self, estimand: Estimand) -> ContrastView:
        """Return the data of the units that `estimand` compares. The result is cached."""
        return self.once(Batch._build_view, estimand)

    def get_exposures(self, exposures: ExposureDistribution) -> Ints:
        """Return every unit's exposure index, shape (R, N). The result is cached."""
        return self.once(Batch._compute_exposures, exposures)

    def _build_view(self, estimand: Estimand) -> ContrastView:
        exposure = self.get_exposures(estimand.exposures).take(estimand.units, axis=1)
        outcome = self.outcome.take(estimand.units, axis=1)
        return ContrastView(outcome, exposure, arms=exposure[:, None] == estimand.arms)

    def _compute_exposures(self, exposures: ExposureDistribution) -> Ints:
        return exposures.compute_exposures(self.treatment, self.cluster_arms)


class ContrastView(NamedTuple):
    """The data of the n units that one contrast compares.

    Attributes:
        outcome: Shape (R, n).
        exposure: Exposure indices, shape (R, n).
        arms: Whether each unit is in each of the contrast's arms, shape (R, m, n).
    """

    outcome: Floats
    exposure: Ints
    arms: Bools


class Row(NamedTuple):
    """One contrast's results. Each array has shape (R,), with NaN where a replication gives no value."""

    contrast: str
    estimate: Floats
    std_error: Floats
    conf_low: Floats
    conf_high: Floats
    p_value: Floats

    @classmethod
    def of(
        cls,
        contrast: str,
        estimate: Floats,
        variance: Floats,
        df: Floats | float = np.inf,
        bias_bound: Floats | float = 0,
    ) -> Self:
        """Build a row with a 95% t interval and a two-sided p-value.

        Args:
            contrast: The contrast's name.
            estimate: Shape (R,).
            variance: The estimate's variance, shape (R,). A negative value gives no interval.
            df: The degrees of freedom. The default gives a normal interval.
            bias_bound: A bound on the estimate's bias, which widens the interval on each side.
        """
        std_error = np.sqrt(np.where((variance >= 0) & np.isfinite(estimate), variance, np.nan))
        margin = special.stdtrit(df, (1 + CONFIDENCE_LEVEL) / 2) * std_error + bias_bound
        t_statistic = safe_divide(np.maximum(abs(estimate) - bias_bound, 0), std_error, np.nan)
        p_value = 2 * special.stdtr(df, -t_statistic)
        return cls(contrast, estimate, std_error, estimate - margin, estimate + margin, p_value)


ROW_VALUE_FIELDS = tuple(name for name in Row._fields if name != "contrast")

type Estimator = Callable[[Batch], Iterable[Row]]
