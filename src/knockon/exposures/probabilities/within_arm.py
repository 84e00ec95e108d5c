"""Own treatment crossed with the cluster's arm, for contrasts within the arms of a two-stage design."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from knockon.exposures.probabilities.two_stage import TwoStageDistribution
from knockon.numerics.arrays import Bools, Floats, Ints

TREATMENT_LABELS = ("no treatment", "treatment")


@dataclass(frozen=True, eq=False)
class WithinArmDistribution(TwoStageDistribution):
    """A unit with treatment z in arm a has exposure 2a + z. The `mapping` must be own treatment."""

    @staticmethod
    def encode_exposures(arms: Ints, treatment: Bools) -> Ints:
        """Return the exposure indices of units in `arms` with `treatment`. The arguments are broadcast."""
        return len(TREATMENT_LABELS) * arms + treatment

    @property
    def labels(self) -> Sequence[str]:
        return [
            f"{treatment} in arm {arm}" for arm in self.lottery.arm_labels for treatment in TREATMENT_LABELS
        ]

    def compute_exposures(self, treatment: Bools, cluster_arms: Ints | None = None) -> Ints:
        """Return the exposure indices. Without `cluster_arms`, all are K, which matches no exposure."""
        if cluster_arms is None:
            return np.full(treatment.shape, len(self.labels), dtype=np.int8)
        unit_arms = cluster_arms.astype(np.int8).take(self.lottery.clusters, axis=-1)
        return self.encode_exposures(unit_arms, treatment)

    @cached_property
    def _probabilities_by_arm(self) -> Floats:
        probabilities = np.zeros((len(self.lottery.blocks), len(self.arm_distributions), len(self.labels)))
        for arm, distribution in enumerate(self.arm_distributions):
            probabilities[:, arm, _get_exposure_slice(arm)] = distribution.probabilities
        return probabilities

    def _compute_within_cluster_joint(
        self, first_units: Ints, second_units: Ints, assume_disjoint: bool = False
    ) -> Floats:
        joint = np.zeros((len(first_units), len(self.labels), len(self.labels)))
        for arm, arm_joint in enumerate(self._iter_arm_joints(first_units, second_units, assume_disjoint)):
            exposures = _get_exposure_slice(arm)
            joint[:, exposures, exposures] = arm_joint
        return joint


def _get_exposure_slice(arm: int) -> slice:
    return slice(len(TREATMENT_LABELS) * arm, len(TREATMENT_LABELS) * (arm + 1))
