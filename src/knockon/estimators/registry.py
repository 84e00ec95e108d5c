"""The built-in estimators, and the selection among them and the user's functions.

To add an estimator, add its `EstimatorSpec` to `_SPECS`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from knockon.data.columns import format_values
from knockon.designs import Design, Lottery, Observational, TwoStage
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.errors import InputError
from knockon.estimators.base import Estimator
from knockon.estimators.function_adapter import as_estimator
from knockon.estimators.hudgens_halloran import hudgens_halloran
from knockon.estimators.propensity import aipw, ipw
from knockon.estimators.regression import difference_in_means, exposure_regression, ols
from knockon.estimators.spec import (
    CONTRAST_OPTIONS,
    REGRESSION_OPTIONS,
    RESTRICTED_OPTIONS,
    EstimandFamily,
    EstimatorSpec,
    Precondition,
)
from knockon.estimators.weighting import hajek, horvitz_thompson, wls
from knockon.exposures import Exposure
from knockon.exposures.terms import normalize_keyword

type EstimatorChoice = Sequence[str | Callable[..., Any]] | None

# Results list the estimators in this order.
_SPECS = (
    EstimatorSpec(horvitz_thompson, requires=Precondition.RANDOMIZED_DESIGN),
    EstimatorSpec(hajek, requires=Precondition.RANDOMIZED_DESIGN),
    EstimatorSpec(
        wls,
        requires=Precondition.RANDOMIZED_DESIGN,
        options=CONTRAST_OPTIONS | REGRESSION_OPTIONS | {"interact"},
    ),
    EstimatorSpec(ols, options=CONTRAST_OPTIONS | REGRESSION_OPTIONS | {"interact"}),
    EstimatorSpec(difference_in_means),
    EstimatorSpec(
        exposure_regression,
        requires=Precondition.RANDOMIZED_DESIGN,
        options=CONTRAST_OPTIONS | REGRESSION_OPTIONS,
        extrapolates=True,
    ),
    EstimatorSpec(
        ipw, is_default_if=Precondition.NO_INTERFERENCE, options=CONTRAST_OPTIONS | REGRESSION_OPTIONS
    ),
    EstimatorSpec(
        aipw, is_default_if=Precondition.NO_INTERFERENCE, options=CONTRAST_OPTIONS | REGRESSION_OPTIONS
    ),
    EstimatorSpec(
        hudgens_halloran,
        family=EstimandFamily.TWO_STAGE,
        requires=Precondition.TWO_STAGE_DESIGN,
        is_default_if=Precondition.OBSERVED_ARMS,
        options=frozenset({"covariates"}),
        supports_network_hac=False,
    ),
)

_PRECONDITION_DESCRIPTIONS = {
    Precondition.RANDOMIZED_DESIGN: "a randomized `design`",
    Precondition.TWO_STAGE_DESIGN: "`design=TwoStage(...)`",
    Precondition.OBSERVED_ARMS: "real data that show each cluster's arm",
    Precondition.NO_INTERFERENCE: "data without ties, assigned unit by unit",
}


def get_function_name(function: object) -> str:
    """Return the name that results give to a function or a callable object."""
    return getattr(function, "__name__", type(function).__name__).replace("_", "-")


ESTIMATOR_SPECS = {get_function_name(spec.function): spec for spec in _SPECS}

# The built-in estimators of `Analysis.estimands`.
ESTIMATORS = {
    name: spec.function for name, spec in ESTIMATOR_SPECS.items() if spec.family is EstimandFamily.EXPOSURE
}


def list_default_estimators(preconditions: Precondition) -> list[str]:
    """List the estimators that run by default when the `preconditions` hold."""
    return [
        name for name, spec in ESTIMATOR_SPECS.items() if spec.requires | spec.is_default_if in preconditions
    ]


# The default estimators for a randomized experiment on a network.
DEFAULT_NETWORK_ESTIMATORS = list_default_estimators(Precondition.RANDOMIZED_DESIGN)


def is_built_in(estimator: Estimator) -> bool:
    return any(spec.function is estimator for spec in _SPECS)


def get_estimator_spec(estimator: Estimator) -> EstimatorSpec:
    """Return the spec of a built-in estimator or, for a user's function, one that accepts every option."""
    if is_built_in(estimator):
        return ESTIMATOR_SPECS[get_function_name(estimator)]
    return EstimatorSpec(estimator, options=RESTRICTED_OPTIONS)


def filter_by_family(estimators: Mapping[str, Estimator], family: EstimandFamily) -> dict[str, Estimator]:
    """Return those of the `estimators` that estimate the contrasts of `family`."""
    return {
        name: estimator
        for name, estimator in estimators.items()
        if get_estimator_spec(estimator).family is family
    }


def resolve_estimators(choice: EstimatorChoice) -> dict[str, Estimator]:
    """Map each name or function in `choice` to its function, without checking any requirement."""
    return select_functions(
        choice, {name: spec.function for name, spec in ESTIMATOR_SPECS.items()}, "estimator"
    )


def choose_estimators(
    choice: EstimatorChoice,
    design: Design,
    is_table: bool,
    exposure: Exposure | None = None,
    observed_lottery: Lottery | None = None,
) -> dict[str, Estimator]:
    """Resolve the `estimators` argument of `estimate` or of a simulation.

    Args:
        choice: Names of built-in estimators, and the user's functions. None selects the defaults.
        design: The design of the experiment.
        is_table: Whether the data have no ties.
        exposure: The stated exposure mapping, if any.
        observed_lottery: The assignment mechanism of real data. None in a simulation.

    Returns:
        The estimators by name, with the built-in ones first.

    Raises:
        InputError: If a name is unknown, or an estimator's requirements do not hold.
    """
    preconditions = _evaluate_preconditions(design, is_table, exposure, observed_lottery)
    if choice is None:
        choice = list_default_estimators(preconditions)
    if isinstance(design, Observational):
        available = {
            name: spec.function for name, spec in ESTIMATOR_SPECS.items() if spec.requires in preconditions
        }
        functions = select_functions(choice, available, "observational estimator")
    else:
        functions = resolve_estimators(choice)
    for name, function in functions.items():
        if unmet := get_estimator_spec(function).requires & ~preconditions:
            requirements = " and ".join(_PRECONDITION_DESCRIPTIONS[flag] for flag in unmet)
            raise InputError(f"{name} needs {requirements}; got the design {design.kind!r}.")
    return {name: as_estimator(function) for name, function in functions.items()}


def _evaluate_preconditions(
    design: Design, is_table: bool, exposure: Exposure | None, observed_lottery: Lottery | None
) -> Precondition:
    if isinstance(design, Observational):
        return Precondition.NO_INTERFERENCE
    preconditions = Precondition.RANDOMIZED_DESIGN
    if is_table and exposure is None and design.assigns_individually:
        preconditions |= Precondition.NO_INTERFERENCE
    if isinstance(design, TwoStage) or isinstance(observed_lottery, TwoStageLottery):
        preconditions |= Precondition.TWO_STAGE_DESIGN
    if isinstance(observed_lottery, TwoStageLottery) and observed_lottery.observed_arms is not None:
        preconditions |= Precondition.OBSERVED_ARMS
    return preconditions


def select_functions[T: Callable[..., Any]](
    choice: T | Sequence[str | T] | None, built_ins: dict[str, T], noun: str
) -> dict[str, T]:
    """Resolve a list of names and functions to a mapping from name to function.

    Args:
        choice: Names from `built_ins`, and other functions. None selects all of `built_ins`.
        built_ins: The built-in functions by name.
        noun: What error messages call one of them, such as "estimator".

    Returns:
        The named functions in the order of `built_ins`, followed by the others in the order of `choice`.
    """
    if choice is None:
        return dict(built_ins)
    items = [choice] if isinstance(choice, str) or callable(choice) else choice
    names = {normalize_keyword(item) for item in items if isinstance(item, str)}
    unknown_names = names - built_ins.keys()
    if unknown_names or not items:
        raise InputError(
            f"Unknown {noun} {format_values(unknown_names)}. Choose from {', '.join(built_ins)}."
        )
    functions = {name: function for name, function in built_ins.items() if name in names}
    for item in items:
        if isinstance(item, str):
            continue
        name = get_function_name(item)
        if functions.setdefault(name, item) is not item:
            raise InputError(f"Two {noun}s are named {name!r}. Wrap one in a function of another name.")
    return functions
