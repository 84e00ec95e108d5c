"""Observational assignment: treatment probabilities that are unknown and depend on covariates."""

from dataclasses import dataclass

import numpy as np

from knockon.data import Network
from knockon.designs.base import Design, Lottery
from knockon.designs.bernoulli import BernoulliLottery
from knockon.designs.eligibility import get_eligibility_mask
from knockon.errors import InputError
from knockon.numerics.arrays import Bools

MIN_PROBABILITY = 1e-9


@dataclass(frozen=True)
class Observational(Design):
    """Treatment that was not randomized, in a table without ties.

    It is assumed to be independent of the potential outcomes, given the covariates and the groups. On a twin,
    every replication draws it from the fitted propensity scores, which the estimators do not receive.
    """

    def __str__(self) -> str:
        return "observational assignment"

    def lottery(self, network: Network, treatment: Bools | None = None) -> Lottery:
        if network.nominations.nnz or self.block:
            raise InputError("An observational analysis is for tables; it takes neither `edges` nor `block`.")
        if treatment is None:
            raise InputError("Observational assignment cannot be drawn. It needs data with a treatment.")
        eligible = get_eligibility_mask(network, self.eligible)
        treated_counts = np.bincount(network.groups, treatment & eligible)
        eligible_counts = np.bincount(network.groups, eligible)
        has_both_arms = (treated_counts > 0) & (treated_counts < eligible_counts)
        if network.group_count > 1 and not has_both_arms.any():
            raise InputError(
                "No group has both arms, so units cannot be compared within groups. "
                "Give `design=Cluster(...)`."
            )
        treated_share = np.clip(treatment[eligible].mean(), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        return ObservationalLottery.from_probabilities(treated_share, eligible)


@dataclass(frozen=True, eq=False)
class ObservationalLottery(BernoulliLottery):
    """Independent treatments whose probabilities are known to a simulation, but not to the estimators."""

    has_known_probabilities = False

    @property
    def method_name(self) -> str:
        return "observational"

    def describe(self, noun: str = "eligible units") -> str:
        unit_count = self.block_sizes.sum()
        return f"{self.method_name} assignment of {unit_count:,} {noun}, taken as random given the covariates"
