"""The distribution of the K exposures of N units under a lottery."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

from knockon.designs import Lottery
from knockon.exposures.mapping import ExposureMapping
from knockon.numerics.arrays import Bools, Floats, Ints, iter_batch_sizes, safe_divide


@dataclass(frozen=True, eq=False)
class ExposureDistribution(ABC):
    """The marginal and pairwise probabilities of the exposures of `mapping` under `lottery`."""

    mapping: ExposureMapping
    lottery: Lottery

    @property
    def labels(self) -> Sequence[str]:
        """The names of the K exposures."""
        return self.mapping.labels

    def compute_exposures(self, treatment: Bools, cluster_arms: Ints | None = None) -> Ints:
        """Return the exposure indices, shape (..., N).

        Args:
            treatment: Assignments, shape (..., N).
            cluster_arms: Under a two-stage design, the arms of the C clusters, shape (..., C).
        """
        return self.mapping.compute_exposures(treatment)

    def find_exposure_clusters(self, groups: Ints) -> Ints | None:
        """Return the clusters within which the mapping correlates exposures, shape (N,), or None.

        Args:
            groups: The group of each unit in the network, shape (N,).
        """
        return groups if self.mapping.depends_on_groups else None

    @cached_property
    @abstractmethod
    def probabilities(self) -> Floats:
        """The probability of each exposure for each unit, shape (N, K)."""

    @abstractmethod
    def compute_joint_probabilities(self, first_units: Ints, second_units: Ints) -> Floats:
        """Compute the joint exposure probabilities of P pairs of units.

        Returns:
            An array of shape (P, K, K), whose entry [p, k, l] is the probability that `first_units[p]` has
            exposure k and `second_units[p]` has exposure l.
        """


def simulate_means_by_exposure(
    distributions: Sequence[ExposureDistribution],
    function: Callable[[Bools], Floats],
    draw_count: int,
    rng: np.random.Generator,
) -> list[Floats]:
    """Simulate every unit's mean of `function(treatment)`, conditional on each of its exposures.

    Args:
        distributions: Exposure distributions that share one lottery.
        function: Maps assignments, shape (R, N), to values, shape (..., R, N).
        draw_count: The number of assignments to draw.
        rng: Draws the assignments.

    Returns:
        For each distribution, the means, shape (..., K, N). A mean is NaN if no draw gave that exposure.
    """
    if not distributions:
        return []
    lottery = distributions[0].lottery
    unit_count = len(lottery.blocks)
    # For each distribution, shape (1 + V, K, N): the counts of draws, and then the sums of V values.
    accumulators = list[Floats]()
    for batch_size in iter_batch_sizes(draw_count, unit_count):
        treatment, cluster_arms = lottery.draw_with_arms(batch_size, rng)
        values = function(treatment)
        flat_values = np.ascontiguousarray(values, dtype=float).reshape(-1, batch_size, unit_count)
        if not accumulators:
            accumulators = [
                np.zeros((1 + len(flat_values), len(distribution.labels), unit_count))
                for distribution in distributions
            ]
        for distribution, totals in zip(distributions, accumulators, strict=True):
            exposures = distribution.compute_exposures(treatment, cluster_arms)
            _accumulate_by_exposure(totals, exposures, flat_values)
    result_shape = (*values.shape[:-2], -1, unit_count)
    return [safe_divide(totals[1:], totals[0], np.nan).reshape(result_shape) for totals in accumulators]


@numba.njit(cache=True, nogil=True)  # type: ignore[untyped-decorator]
def _accumulate_by_exposure(totals: Floats, exposures: Ints, values: Floats) -> None:
    """Add counts to `totals[0]` and `values`, shape (V, R, N), to `totals[1:]`, shape (V, K, N).

    Exposure indices of K or more are skipped: a user's function can return a label for the first time here.
    """
    for layer in range(len(totals)):
        for draw in range(len(exposures)):
            for unit, exposure in enumerate(exposures[draw]):
                if exposure < totals.shape[1]:
                    totals[layer, exposure, unit] += values[layer - 1, draw, unit] if layer else 1.0
