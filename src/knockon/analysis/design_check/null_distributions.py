"""A lottery as the null hypothesis of tests on the observed assignment."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from knockon.analysis.design_check.tail_probabilities import (
    StratifiedSample,
    compute_overdispersion_p_value,
    compute_sum_p_value,
    extrapolate_p_values,
)
from knockon.designs.base import INELIGIBLE, Lottery
from knockon.designs.bernoulli import BernoulliLottery
from knockon.designs.complete import CompleteLottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.numerics.arrays import Bools, Floats, Ints, iter_batch_sizes

MIN_DRAWS = 128
MAX_DRAWS = 1024
MAX_DRAW_ELEMENTS = 20_000_000  # draws x units


@dataclass(frozen=True, eq=False)
class StratifiedNull:
    """One stage of a design that is Bernoulli or complete within strata.

    Attributes:
        units: The indices of the units that this stage randomizes.
        draws: For each of those, the index in `sample` of the draw that it follows: its own or its cluster's.
    """

    units: Ints
    draws: Ints
    sample: StratifiedSample

    @classmethod
    def from_units(
        cls, draws: Ints, treated: Bools, probabilities: Floats, strata: Ints, fixed_count: Bools
    ) -> Self:
        """From (N,) arrays, with any labels for `draws` and `strata`. Constant treatments are left out."""
        units = np.flatnonzero((draws != INELIGIBLE) & (probabilities > 0) & (probabilities < 1))
        draws, labels = pd.factorize(draws[units])
        representatives = np.empty(len(labels), dtype=np.intp)
        representatives[draws] = units
        strata = pd.factorize(strata[representatives])[0]
        fixed_count = np.bincount(strata, fixed_count[representatives]) > 0
        sample = StratifiedSample(
            treated[representatives], probabilities[representatives], strata, fixed_count
        )
        return cls(units, draws, sample)

    def test_sum(self, weights: Floats) -> float:
        """The two-sided p-value of the treated units' total of `weights`, (N,); NaN if it cannot vary."""
        if len(self.units) > len(self.sample.treated):
            weights = np.bincount(self.draws, weights[self.units])
        elif len(self.units) < len(weights):
            weights = weights[self.units]
        return compute_sum_p_value(self.sample, weights.astype(float, copy=False))

    def test_levels(self, levels: Ints) -> float:
        """The p-value for unequal treated shares in `levels`, (N,); NaN if they split a cluster."""
        draw_levels = np.empty(len(self.sample.treated), dtype=np.intp)
        draw_levels[self.draws] = levels[self.units]
        if not len(draw_levels) or (draw_levels[self.draws] != levels[self.units]).any():
            return np.nan
        order, shuffled = self._shuffled_sample
        return compute_overdispersion_p_value(shuffled, draw_levels[order])

    @cached_property
    def _shuffled_sample(self) -> tuple[Ints, StratifiedSample]:
        """A fixed permutation and the sample in that order, since ids may be sorted by treatment."""
        treated, probabilities, strata, fixed_count = self.sample
        order = np.random.default_rng(0).permutation(len(treated))
        return order, StratifiedSample(treated[order], probabilities[order], strata[order], fixed_count)


@dataclass(frozen=True, eq=False)
class SimulatedNull:
    """Any other design, known through its draws. The tests are those of `StratifiedNull`."""

    lottery: Lottery
    treatment: Bools

    @cached_property
    def _assignments(self) -> Bools:
        """(1 + R, N) the observed assignment, and then the draws."""
        rng = np.random.default_rng(0)
        unit_count = len(self.treatment)
        draw_count = int(np.clip(MAX_DRAW_ELEMENTS // unit_count, MIN_DRAWS, MAX_DRAWS))
        draws = [self.lottery.draw(size, rng) for size in iter_batch_sizes(draw_count, unit_count)]
        return np.vstack([self.treatment, *draws])

    def test_sum(self, weights: Floats) -> float:
        clusters = self.lottery.clusters
        span = np.ptp(weights)
        if clusters is not None:  # one draw may move a whole cluster
            span = max(span, abs(np.bincount(clusters + 1, weights)[1:]).max())
        return self._test_totals(np.einsum("ri,i", self._assignments, weights / (span or 1)))

    def test_levels(self, levels: Ints) -> float:
        """The statistic sums the products of residual treatments over the pairs within a level."""
        p = self._assignments.mean(axis=0)
        totals = np.empty(len(self._assignments))
        for index, assignment in enumerate(self._assignments):
            residuals = assignment - p
            totals[index] = (np.bincount(levels, residuals) ** 2).sum() - residuals @ residuals
        return self._test_totals(totals) if totals[0] > totals.mean() else 1.0

    @staticmethod
    def _test_totals(totals: Floats) -> float:
        if np.ptp(totals) < 1e-6:
            return np.nan
        return float(extrapolate_p_values(totals[1:, None], totals[:1])[0])


type Null = StratifiedNull | SimulatedNull


def build_treatment_null(lottery: Lottery, treatment: Bools) -> Null:
    """The distribution of the units' treatments, given the clusters' arms if there are any."""
    parts = [lottery]
    arms: Ints = np.zeros(len(treatment), dtype=np.intp)
    if isinstance(lottery, TwoStageLottery) and lottery.observed_arms is not None:
        parts = list(lottery.arm_lotteries)
        arms = lottery.observed_arms[lottery.membership]
    draws, strata = np.full((2, len(arms)), INELIGIBLE)
    probabilities = np.zeros(len(arms))
    fixed_count = np.zeros(len(arms), dtype=bool)
    for arm, part in enumerate(parts):
        part_draws, base_lottery = part.randomization_units
        if not isinstance(base_lottery, BernoulliLottery | CompleteLottery):
            return SimulatedNull(lottery, treatment)
        units = np.flatnonzero((arms == arm) & (part_draws != INELIGIBLE))
        blocks = base_lottery.blocks[part_draws[units]] if isinstance(base_lottery, CompleteLottery) else 0
        draws[units] = part_draws[units] * len(parts) + arm
        strata[units] = blocks * len(parts) + arm
        probabilities[units] = part.probabilities[units]
        fixed_count[units] = isinstance(base_lottery, CompleteLottery)
    return StratifiedNull.from_units(draws, treatment, probabilities, strata, fixed_count)


def build_arm_nulls(lottery: Lottery) -> list[StratifiedNull]:
    """The first stage of a two-stage design, once for each split of its arms into lower and higher ones."""
    if not isinstance(lottery, TwoStageLottery) or lottery.observed_arms is None:
        return []
    clusters = lottery.membership
    nulls = []
    order = np.argsort([part.probabilities.sum() for part in lottery.arm_lotteries], kind="stable")
    fixed_count = np.full(len(clusters), not lottery.coins)
    for split in range(1, len(order)):
        in_higher_arm = np.isin(lottery.observed_arms, order[split:])
        counts = lottery.arm_counts[:, order[split:]].sum(axis=1)
        probabilities = np.round(counts / lottery.arm_counts.sum(axis=1), 12)[lottery.cluster_blocks]
        nulls.append(
            StratifiedNull.from_units(
                clusters,
                in_higher_arm[clusters],
                probabilities[clusters],
                lottery.cluster_blocks[clusters],
                fixed_count,
            )
        )
    return nulls


def combine_p_values(p_values: Iterable[float]) -> float:
    """Bonferroni's p-value for a family of tests, of which those with NaN were not run."""
    tested = [p_value for p_value in p_values if not np.isnan(p_value)]
    return min(len(tested) * min(tested), 1) if tested else np.nan
