"""What an estimator declares about itself: its estimands, requirements and options."""

from dataclasses import dataclass
from enum import Enum, Flag, auto

from knockon.estimators.base import Estimator

# Groups of the `Options` that change the results of some estimators only.
CONTRAST_OPTIONS = frozenset({"exposure", "ignore_own", "contrasts", "control", "overlap", "min_probability"})
REGRESSION_OPTIONS = frozenset({"covariates", "degree"})
RESTRICTED_OPTIONS = CONTRAST_OPTIONS | REGRESSION_OPTIONS | {"interact"}


class EstimandFamily(Enum):
    """The set of contrasts that an estimator yields rows for."""

    EXPOSURE = auto()  # `Analysis.estimands`
    TWO_STAGE = auto()  # `Analysis.two_stage_contrasts`


class Precondition(Flag):
    """Properties of a design and its data."""

    NONE = 0
    RANDOMIZED_DESIGN = auto()
    TWO_STAGE_DESIGN = auto()
    OBSERVED_ARMS = auto()  # the data are real, and show each cluster's arm
    NO_INTERFERENCE = auto()  # only own treatment is modelled, and units are assigned individually


@dataclass(frozen=True)
class EstimatorSpec:
    """An estimator and the conditions under which it applies.

    Attributes:
        function: The estimator. Its name, with hyphens for underscores, is the name that selects it.
        family: The contrasts that it estimates.
        requires: Selecting it is an error unless all of these hold.
        is_default_if: It runs by default if these hold, in addition to `requires`.
        options: Those of the `RESTRICTED_OPTIONS` that change its results.
        supports_network_hac: Whether the HAC variance methods and `bandwidth` apply to it.
        extrapolates: Whether it fits a response model, and so estimates contrasts that the design does not
            reach.
    """

    function: Estimator
    family: EstimandFamily = EstimandFamily.EXPOSURE
    requires: Precondition = Precondition.NONE
    is_default_if: Precondition = Precondition.NONE
    options: frozenset[str] = CONTRAST_OPTIONS
    supports_network_hac: bool = True
    extrapolates: bool = False
