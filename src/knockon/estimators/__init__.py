"""Estimators for one experiment. Each takes a `Batch` of replications and yields a `Row` per contrast."""

from knockon.estimators.base import Analysis, Batch, Estimator, Options, Row, Variance
from knockon.estimators.registry import ESTIMATOR_SPECS, ESTIMATORS, EstimatorChoice, choose_estimators
from knockon.estimators.spec import EstimatorSpec

__all__ = [
    "ESTIMATORS",
    "ESTIMATOR_SPECS",
    "Analysis",
    "Batch",
    "Estimator",
    "EstimatorChoice",
    "EstimatorSpec",
    "Options",
    "Row",
    "Variance",
    "choose_estimators",
]
