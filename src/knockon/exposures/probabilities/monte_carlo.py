"""Exposure probabilities estimated by their frequencies in a lottery's reference draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from knockon.designs.cluster_detection import find_correlated_clusters
from knockon.designs.draws import EmpiricalLottery
from knockon.exposures.mapping import TermMapping
from knockon.exposures.probabilities.base import ExposureDistribution
from knockon.numerics.arrays import Floats, Ints, iter_batches
from knockon.numerics.packed_draws import count_words, unpack_draws

# The number of draws from which the Monte Carlo error is estimated.
MAX_ERROR_DRAW_COUNT = 256


@dataclass(frozen=True, eq=False)
class MonteCarloDistribution(ExposureDistribution):
    """The distribution for any lottery and mapping. An exposure that no draw gives has probability zero."""

    @property
    def draw_count(self) -> int:
        """The number of reference draws."""
        return self.lottery.reference_draw_count

    @cached_property
    def exposure_bits(self) -> list[Ints]:
        """For each exposure, its packed indicators in the reference draws, shape (N, W)."""
        return self.mapping.compute_exposure_bits(self.lottery.reference_bits, self.draw_count)

    @property
    def labels(self) -> Sequence[str]:
        # Evaluate the draws first, since that is how the labels of a user's function become known.
        exposure_count = len(self.exposure_bits)
        return self.mapping.labels[:exposure_count]

    @property
    def is_local(self) -> bool:
        """Whether dependence is known to be limited to nearby units and to the units of a cluster."""
        return isinstance(self.mapping, TermMapping) and not isinstance(self.lottery, EmpiricalLottery)

    def find_exposure_clusters(self, groups: Ints) -> Ints | None:
        if isinstance(self.mapping, TermMapping):
            return super().find_exposure_clusters(groups)
        # The dependence that a user's function causes can only be detected from the draws.
        return find_correlated_clusters(self.exposure_bits, self.draw_count, groups)

    @cached_property
    def probabilities(self) -> Floats:
        counts = [np.bitwise_count(bits).sum(axis=1) for bits in self.exposure_bits]
        return np.column_stack(counts) / self.draw_count

    def compute_joint_probabilities(self, first_units: Ints, second_units: Ints) -> Floats:
        exposure_count = len(self.exposure_bits)
        counts = np.empty((len(first_units), exposure_count, exposure_count))
        for batch in iter_batches(len(first_units), self._word_count):
            for first_exposure, second_exposure in product(range(exposure_count), repeat=2):
                first_bits = self.exposure_bits[first_exposure][first_units[batch]]
                second_bits = self.exposure_bits[second_exposure][second_units[batch]]
                joint_counts = np.bitwise_count(first_bits & second_bits).sum(axis=1)
                counts[batch, first_exposure, second_exposure] = joint_counts
        return counts / self.draw_count

    def gather_event_bits(self, units: Ints, exposures: Ints) -> Ints:
        """Gather the packed indicators that `units[i]` has exposure `exposures[a, i]`.

        Args:
            units: Unit indices, shape (n,).
            exposures: The exposure of each unit in each of the m arms of a contrast, shape (m, n).

        Returns:
            Words of shape (n, m, W).
        """
        event_bits = np.empty((len(units), len(exposures), self._word_count), dtype=np.uint64)
        for exposure in np.unique(exposures):
            arms, indices = np.nonzero(exposures == exposure)
            event_bits[indices, arms] = self.exposure_bits[exposure][units[indices]]
        return event_bits

    def estimate_monte_carlo_error(self, units: Ints, exposures: Ints, scores: Floats) -> float:
        """Estimate the Monte Carlo standard error of a sum of inverse-probability scores (delta method).

        Args:
            units: Unit indices, shape (n,).
            exposures: The exposure of each unit in each of the m arms of a contrast, shape (m, n).
            scores: The summands, shape (m, n). Each is inversely proportional to the estimated probability
                of its exposure.
        """
        arms, indices = np.nonzero(scores)
        scored_units = units[indices]
        scored_exposures = exposures[arms, indices]
        probabilities = self.probabilities[scored_units, scored_exposures]
        gradient = (scores[arms, indices] / probabilities).astype(np.float32)
        draw_count = min(self.draw_count, MAX_ERROR_DRAW_COUNT)
        leading_bits = np.stack([bits[:, : count_words(draw_count)] for bits in self.exposure_bits])
        event_bits = leading_bits[scored_exposures, scored_units]
        influence = np.zeros(draw_count)
        for batch in iter_batches(len(indices), draw_count):
            influence += gradient[batch] @ unpack_draws(event_bits[batch], draw_count)
        return float(influence.std() / np.sqrt(self.draw_count))

    @property
    def _word_count(self) -> int:
        return self.exposure_bits[0].shape[1]
