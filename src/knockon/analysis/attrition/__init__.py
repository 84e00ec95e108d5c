"""Missing outcomes: their share by exposure, a test of differential attrition, and Lee's bounds."""

from knockon.analysis.attrition.bounds import build_linear_contrasts, compute_attrition_bounds
from knockon.analysis.attrition.missingness import include_unmeasured_units, make_missingness_batch
from knockon.analysis.attrition.notes import describe_bounds, describe_missing_outcomes
from knockon.analysis.attrition.result import Attrition, tabulate_attrition

__all__ = [
    "Attrition",
    "build_linear_contrasts",
    "compute_attrition_bounds",
    "describe_bounds",
    "describe_missing_outcomes",
    "include_unmeasured_units",
    "make_missingness_batch",
    "tabulate_attrition",
]
