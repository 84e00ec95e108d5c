"""Weighted sampling without replacement of one step's edges, with a fixed number in each stratum."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from knockon.numerics.arrays import Bools, Floats, Ints, rank_within_code, safe_divide

MAX_LOG_WEIGHT = 200
MAX_CAPPING_ITERATIONS = 4
MAX_SELECTION_PROBABILITY = 0.999  # keeps the logits finite
# A pair whose Pareto key exceeds this is almost never selected, so it is not ranked.
MAX_RANKED_KEY = 6


@dataclass(frozen=True)
class EdgeProposal:
    """The candidate pairs of one sampling step.

    Attributes:
        log_weights: Shape (P,).
        strata: Each pair's stratum, shape (P,).
        quotas: The number of pairs to select in each stratum.
    """

    log_weights: Floats
    strata: Ints
    quotas: Floats

    def add_log_weights(self, increments: Floats) -> Self:
        return replace(self, log_weights=self.log_weights + increments)

    def compute_probabilities(self) -> Floats:
        """Return selection probabilities that are proportional to the weights, capped at 1, shape (P,).

        They sum to each stratum's quota: the excess of a capped pair is redistributed to the others.
        """
        weights = np.exp(self.log_weights.clip(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT))
        stratum_count = len(self.quotas)
        is_capped = np.zeros(len(weights), dtype=bool)
        for _ in range(MAX_CAPPING_ITERATIONS):
            capped_counts = np.bincount(self.strata[is_capped], minlength=stratum_count)
            remaining_quotas = np.maximum(self.quotas - capped_counts, 1e-9)
            remaining_weights = np.bincount(self.strata, weights * ~is_capped, stratum_count)
            scales = safe_divide(remaining_quotas, remaining_weights, 1)
            probabilities = np.where(is_capped, 1, weights * scales[self.strata])
            was_capped = is_capped
            is_capped = probabilities >= 1
            if np.array_equal(is_capped, was_capped):
                break
        return np.minimum(probabilities, 1)

    def compute_log_partition(self, probabilities: Floats) -> float:
        """Return the convex function of `log_weights` whose gradient is `probabilities`.

        Args:
            probabilities: The result of `compute_probabilities`.
        """
        return float(probabilities @ (self.log_weights + 1 - np.log(probabilities + 1e-300)))

    def draw(self, rng: np.random.Generator) -> Bools:
        """Select pairs by Pareto sampling, which meets the quotas and approximates the probabilities."""
        probabilities = self.compute_probabilities().clip(1e-300, MAX_SELECTION_PROBABILITY)
        keys = special.logit(rng.random(len(probabilities))) - special.logit(probabilities)
        ranked_pairs = np.flatnonzero(keys < MAX_RANKED_KEY)
        strata = self.strata[ranked_pairs]
        is_selected = np.zeros(len(probabilities), dtype=bool)
        is_selected[ranked_pairs] = rank_within_code(strata, keys[ranked_pairs]) < self.quotas[strata]
        return is_selected
