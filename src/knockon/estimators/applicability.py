"""Rejection of options that would change none of the selected estimators."""

import inspect
from collections.abc import Mapping
from typing import Any

from knockon.errors import InputError
from knockon.estimands import define_estimands
from knockon.estimators.base import Analysis, Estimator
from knockon.estimators.registry import ESTIMATOR_SPECS, get_estimator_spec
from knockon.estimators.spec import RESTRICTED_OPTIONS, EstimatorSpec
from knockon.estimators.variance import VARIANCE_METHODS

_OPTION_DEFAULTS = {
    name: parameter.default
    for function in (Analysis.from_options, define_estimands)
    for name, parameter in inspect.signature(function).parameters.items()
}


def check_options_apply(estimators: Mapping[str, Estimator], options: Mapping[str, Any]) -> None:
    """Raise InputError if one of the `options` changes none of the `estimators`."""
    specs = [get_estimator_spec(estimator) for estimator in estimators.values()]
    for option, value in options.items():
        if any(_is_supported(spec, option, value) for spec in specs):
            continue
        alternatives = [name for name, spec in ESTIMATOR_SPECS.items() if _is_supported(spec, option, value)]
        raise InputError(
            f"`{option}={value!r}` does not apply to {', '.join(estimators)}. "
            f"Omit it, or add one of the estimators {', '.join(alternatives)}."
        )


def _is_supported(spec: EstimatorSpec, option: str, value: Any) -> bool:
    """Return whether the estimator honours `option=value`. Invalid values are reported elsewhere."""
    if option == "variance":
        method = VARIANCE_METHODS.get(str(value))
        return method is None or not method.is_network_hac or spec.supports_network_hac
    if option == "bandwidth":
        return value is None or spec.supports_network_hac
    return option not in RESTRICTED_OPTIONS or option in spec.options or _is_default(option, value)


def _is_default(option: str, value: Any) -> bool:
    default = _OPTION_DEFAULTS[option]
    if default is None:
        return value is None
    return bool(value == default)
