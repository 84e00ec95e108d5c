"""Estimands: the contrasts to estimate, and the populations that they are averaged over."""

from knockon.estimands.definition import EstimandOptions, define_estimands
from knockon.estimands.estimand import Estimand, ExposureContrast, PolicyContrast
from knockon.estimands.two_stage import TwoStageContrast

__all__ = [
    "Estimand",
    "EstimandOptions",
    "ExposureContrast",
    "PolicyContrast",
    "TwoStageContrast",
    "define_estimands",
]
