"""A large sample of synthetic units, on which to calibrate properties that must hold in a twin's samples."""

from typing import NamedTuple, Self

import numpy as np

from knockon.data import Network
from knockon.twins.encoding.schema import MEASURED_COLUMN
from knockon.twins.outcomes.features import OutcomeFeatures
from knockon.twins.units.model import UnitFeatures, UnitModel

FRESH_UNITS = 15_000  # the size of the sample


class CalibrationSample(NamedTuple):
    """Synthetic units in one group, without edges."""

    network: Network
    unit_features: UnitFeatures

    @classmethod
    def from_unit_model(cls, unit_model: UnitModel, rng: np.random.Generator) -> Self:
        groups = np.zeros(FRESH_UNITS, dtype=int)
        table = unit_model.sample(groups, {}, rng)
        return cls(Network.without_ties(table, None), unit_model.build_features(table, groups))

    def build_outcome_features(self, propensity: float) -> OutcomeFeatures:
        """Return the features of the units that have an outcome, all with the same `propensity`."""
        is_measured = self.network.units[MEASURED_COLUMN].to_numpy(bool)
        covariates = self.unit_features.nodes.features[is_measured]
        propensities = np.full(len(covariates), propensity)
        return OutcomeFeatures(
            self.network.subset(is_measured), covariates, propensities, is_from_design=False
        )
