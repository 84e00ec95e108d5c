"""Contrasts between exposures. The estimators and the true effects of a world share these definitions.

Notation: N units in the network, n of them compared by a contrast, and m arms in the contrast.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knockon.exposures import ExposureDistribution
from knockon.exposures.probabilities.within_arm import WithinArmDistribution
from knockon.numerics.arrays import Bools, Floats, Ints

# A smaller probability counts as zero, so that the product of two probabilities cannot underflow.
MIN_POSITIVE_PROBABILITY = 1e-100
# Keeps a probability that equals the threshold but for rounding.
THRESHOLD_RELATIVE_TOLERANCE = 1e-9
# If a larger share of a policy contrast's population is unreached, exposures are not compared.
MAX_UNREACHED_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Estimand(ABC):
    """A population mean of a linear combination of the potential outcomes under m exposures, the *arms*.

    Usually m is 2: the exposure of interest minus the control exposure.

    Attributes:
        name: The label in the `contrast` column of results.
        meaning: A phrase that completes "the effect of ...".
        exposures: The exposure mapping, with its probabilities under the design.
        unit_exposures: Each unit's exposure index in each arm, shape (m, N).
        signs: The coefficients of the arms, shape (m,).
        selected: Mask of the units in the requested population, shape (N,).
        measured: Mask of the units that have an outcome, shape (N,).
        min_probability: The requested lower limit on a unit's probability of each arm.
        overlap: Whether units have overlap weights rather than equal weights.
        subgroup: The label of the subgroup, such as "male=1", or None for the whole population.
        on_treated: Whether units are weighted by their treatment probability.
        null_reason: Why the design does not identify the contrast, or None if it does.
    """

    name: str
    meaning: str
    exposures: ExposureDistribution
    unit_exposures: Ints
    signs: Floats
    selected: Bools
    measured: Bools
    min_probability: float
    overlap: bool = False
    subgroup: str | None = None
    on_treated: bool = False
    null_reason: str | None = None

    @property
    @abstractmethod
    def trimming_threshold(self) -> float:
        """The trimming threshold: a unit is compared only if each arm has at least this probability."""

    @property
    @abstractmethod
    def is_candidate(self) -> Bools:
        """Mask of the units in scope whose arms are different exposures, shape (N,)."""

    @property
    @abstractmethod
    def unreached_share(self) -> float:
        """The share of `population` that is below the trimming threshold."""

    @property
    @abstractmethod
    def population(self) -> Ints:
        """Indices of the units that the true effect is averaged over."""

    @property
    @abstractmethod
    def labels(self) -> list[str]:
        """The names of the m arms."""

    @cached_property
    def scope(self) -> Bools:
        """Mask of the selected units that have an outcome, before trimming, shape (N,)."""
        return self.selected & self.measured

    @property
    def is_within_arm(self) -> bool:
        """Whether units are compared within the arms of a two-stage design."""
        return isinstance(self.exposures, WithinArmDistribution)

    @property
    def is_own_treatment(self) -> bool:
        """Whether units are compared by their own treatment alone."""
        return self.exposures.mapping.is_own_treatment

    @property
    def min_arm_probabilities(self) -> Floats:
        """The probability of each unit's least likely arm, shape (N,)."""
        return np.take_along_axis(self.exposures.probabilities.T, self.unit_exposures, axis=0).min(axis=0)

    @cached_property
    def is_reached(self) -> Bools:
        """Mask of the candidate units that pass the trimming threshold, shape (N,)."""
        threshold = max(
            self.trimming_threshold * (1 - THRESHOLD_RELATIVE_TOLERANCE), MIN_POSITIVE_PROBABILITY
        )
        return self.is_candidate & (self.min_arm_probabilities >= threshold)

    @cached_property
    def units(self) -> Ints:
        """Indices of the units that estimators compare, shape (n,). Empty if no comparison is possible."""
        is_comparable = self.null_reason is None and self.unreached_share <= MAX_UNREACHED_SHARE
        return np.flatnonzero(self.is_reached & is_comparable)

    @cached_property
    def arms(self) -> Ints:
        """Each compared unit's exposure index in each arm, shape (m, n)."""
        return self.unit_exposures.take(self.units, axis=1)

    @property
    def probabilities(self) -> Floats:
        """Each compared unit's probability of each arm, shape (m, n)."""
        return self.exposures.probabilities[self.units, self.arms]

    @cached_property
    def population_weights(self) -> Floats:
        """Each compared unit's weight in the population mean, shape (n,). The weights sum to one.

        Overlap weights follow Li and Li (2019).
        """
        if self.on_treated:
            weights = self.probabilities[self.signs > 0].sum(axis=0)
        elif self.overlap:
            weights = 1 / (1 / self.probabilities).sum(axis=0)
        else:
            return np.broadcast_to(1 / max(len(self.units), 1), len(self.units))
        return weights / weights.sum()

    @cached_property
    def weights(self) -> Floats:
        """The weight of each unit's outcome in each arm's Horvitz-Thompson mean, shape (m, n)."""
        return self.population_weights / self.probabilities


@dataclass(frozen=True, eq=False)
class ExposureContrast(Estimand):
    """A contrast whose arms are the same exposures for every unit, such as `d01-d00`.

    Its population depends on the design: trimmed units are not part of it.
    """

    @property
    def trimming_threshold(self) -> float:
        return 0 if self.overlap else self.min_probability

    @property
    def is_candidate(self) -> Bools:
        return self.scope

    @property
    def unreached_share(self) -> float:
        return 0.0

    @property
    def population(self) -> Ints:
        return self.units

    @property
    def labels(self) -> list[str]:
        if self.is_own_treatment and not self.is_within_arm:
            exposure_labels = ["no treatment", "treatment"]
        else:
            exposure_labels = list(self.exposures.labels)
        return [exposure_labels[index] for index in self.unit_exposures[:, 0]]


@dataclass(frozen=True, eq=False, kw_only=True)
class PolicyContrast(Estimand):
    """A contrast between two assignments of the whole population, such as treating everyone and nobody.

    A unit's arms are the exposures that the two assignments give it. The population does not depend on the
    design, so trimmed units remain part of it.

    Attributes:
        assignments: The two assignments, shape (2, N).
        assignment_labels: Their names.
    """

    assignments: Bools
    assignment_labels: tuple[str, str]

    @cached_property
    def trimming_threshold(self) -> float:
        # Trimming biases the estimate, so only a unit that would outweigh all the others is trimmed.
        return min(self.min_probability, 1 / max(int(self.scope.sum()), 1))

    @cached_property
    def is_candidate(self) -> Bools:
        return self.scope & (self.unit_exposures[0] != self.unit_exposures[1])

    @cached_property
    def unreached_share(self) -> float:
        return 1 - int(self.is_reached.sum()) / max(int(self.is_candidate.sum()), 1)

    @cached_property
    def population(self) -> Ints:
        return np.flatnonzero(self.is_candidate)

    @property
    def labels(self) -> list[str]:
        return list(self.assignment_labels)
