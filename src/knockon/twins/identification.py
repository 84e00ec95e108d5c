"""Which of a twin's effects its training data do not identify."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from knockon.designs.eligibility import get_eligibility_mask
from knockon.twins.columns.screening import is_constant_within
from knockon.twins.encoding.schema import Schema
from knockon.twins.outcomes.coefficients import FULL_SHARE_RANGE, OutcomeCoefficients
from knockon.twins.outcomes.model import OutcomeTrainingData

MIN_SEPARATION = 0.02  # see `OutcomeFeatures.compute_separation`


class Limitation(Enum):
    """A reason why some effect of a twin rests on an assumption, in order of precedence."""

    NO_TREATMENT = auto()
    CONSTANT_OUTCOME = auto()
    COLLINEAR_EXPOSURE = auto()
    CLUSTERED_TREATMENT = auto()
    EXTRAPOLATED_SHARE_RESPONSE = auto()
    CLIPPED_SHARE_RESPONSE = auto()
    NO_GROUP_SPILLOVER = auto()


class IdentificationDiagnostic(NamedTuple):
    """The first limitation that applies, if any, and the range of the real groups' treated shares."""

    limitation: Limitation | None
    min_treated_share: float
    max_treated_share: float


def diagnose_identification(
    data: OutcomeTrainingData, schema: Schema, coefficients: OutcomeCoefficients
) -> IdentificationDiagnostic:
    """Diagnose the outcome model that was fitted to `data` and has these `coefficients`."""
    shares = data.features.network.average_groups(data.treatment)
    limitation = _find_limitation(data, schema, coefficients)
    return IdentificationDiagnostic(limitation, float(shares.min()), float(shares.max()))


def _find_limitation(
    data: OutcomeTrainingData, schema: Schema, coefficients: OutcomeCoefficients
) -> Limitation | None:
    network = data.features.network
    has_edges = network.nominations.nnz > 0
    if not data.treatment.any():
        return Limitation.NO_TREATMENT
    if np.nanmin(data.outcome) == np.nanmax(data.outcome):
        return Limitation.CONSTANT_OUTCOME
    if has_edges and data.features.compute_separation(data.treatment, min_degree=1) < MIN_SEPARATION:
        return Limitation.COLLINEAR_EXPOSURE
    if not has_edges and _is_treatment_clustered(data, schema):
        return Limitation.CLUSTERED_TREATMENT
    if coefficients.group_share_response:
        return Limitation.EXTRAPOLATED_SHARE_RESPONSE
    if coefficients.group_share_slope and coefficients.group_share_range != FULL_SHARE_RANGE:
        return Limitation.CLIPPED_SHARE_RESPONSE
    if not coefficients.group_share_slope and not has_edges and network.group_count > 1:
        return Limitation.NO_GROUP_SPILLOVER
    return None


def _is_treatment_clustered(data: OutcomeTrainingData, schema: Schema) -> bool:
    if schema.cluster:
        return True
    network = data.features.network
    eligible = get_eligibility_mask(network, schema.eligibility_column)
    return is_constant_within(data.treatment[eligible], network.groups[eligible])
