"""Records of what column selection inferred or excluded. `notes` formats them as a twin's caveats."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class EffectGap(NamedTuple):
    """A twin's true effect for one contrast, and the design-based estimate from its training data."""

    contrast: str
    truth: float
    estimator: str
    estimate: float
    conf_low: float
    conf_high: float


class ExclusionReason(Enum):
    """Why columns are not covariates of a twin."""

    ASSIGNMENT = auto()  # they name what was randomized, or are functions of the assignment
    IDENTIFIER = auto()
    IMBALANCE = auto()  # they fail the balance test under the design


@dataclass(frozen=True)
class ExcludedColumns:
    """Columns that the twin does not learn. An `EffectGap` is that of a twin which included them."""

    columns: Sequence[str]
    reason: ExclusionReason | EffectGap


@dataclass(frozen=True)
class AssociatedColumns:
    """Covariates that vary with treatment or exposure, and could therefore be mediators."""

    columns: Sequence[str]


@dataclass(frozen=True)
class InferredEligibility:
    """A binary column that is used as eligibility, because no unit outside it was treated."""

    column: str


@dataclass(frozen=True)
class InferredArms:
    """A group-level column that is assumed to hold the randomized arms of a two-stage design."""

    column: str


type ColumnDiagnostic = ExcludedColumns | AssociatedColumns | InferredEligibility | InferredArms
