"""Variance estimators, and the variance methods that build intervals from them.

`base` defines the `VarianceMethod` protocol, which `guarded_method` and `conventional_methods` implement.
They combine the estimators in `aronow_samii`, `hac` and `sandwich`. The steps of the default interval are in
`guarded`.
"""

from knockon.estimators.base import Analysis
from knockon.estimators.variance.base import VarianceMethod
from knockon.estimators.variance.conventional_methods import (
    AronowSamiiMethod,
    HACMethod,
    PositiveSemidefiniteHACMethod,
)
from knockon.estimators.variance.guarded_method import GuardedMethod

VARIANCE_METHODS: dict[str, VarianceMethod] = {
    "guarded": GuardedMethod(),
    "aronow-samii": AronowSamiiMethod(),
    "hac": HACMethod(),
    "hac-psd": PositiveSemidefiniteHACMethod(),
}


def get_variance_method(analysis: Analysis) -> VarianceMethod:
    return VARIANCE_METHODS[analysis.variance]


__all__ = ["VARIANCE_METHODS", "VarianceMethod", "get_variance_method"]
