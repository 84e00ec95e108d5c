"""Exposure mappings, and the marginal and joint probabilities of exposures under a design."""

from knockon.exposures.mapping import (
    Exposure,
    ExposureMapping,
    make_global_mapping,
    make_mapping,
    make_own_treatment_mapping,
)
from knockon.exposures.probabilities.base import ExposureDistribution
from knockon.exposures.probabilities.dispatch import build_exposure_distribution

__all__ = [
    "Exposure",
    "ExposureDistribution",
    "ExposureMapping",
    "build_exposure_distribution",
    "make_global_mapping",
    "make_mapping",
    "make_own_treatment_mapping",
]
