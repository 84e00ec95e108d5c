"""Records of what a roll-out method assumed or detected. `notes.format_diagnostic` turns them into text."""

from dataclasses import dataclass
from enum import Enum, auto


class Caveat(Enum):
    """A diagnostic without parameters."""

    IGNORES_SPILLOVERS = auto()
    EFFECT_ON_TREATED = auto()
    USES_OBSERVED_SHARES = auto()
    UNSTABLE_DYNAMICS = auto()
    NO_DIRECT_EFFECT = auto()
    BETWEEN_UNIT_COMPARISON = auto()
    POSSIBLE_TREND_CONFOUNDING = auto()


@dataclass(frozen=True)
class PreTrendTest:
    """The joint test that `lead_count` effects before treatment are zero."""

    lead_count: int
    p_value: float


@dataclass(frozen=True)
class TimeAdjustment:
    """The model has a trend and, unless `season` is None or zero, a cycle of `season` periods."""

    season: int | None


@dataclass(frozen=True)
class TrendAttribution:
    """The mean outcome follows the treated share, but the model attributes most of that to a trend.

    Attributes:
        unadjusted_slope: The slope of the mean outcome on the treated share, with no trend in the model.
    """

    unadjusted_slope: float


@dataclass(frozen=True)
class NetworkAccepted:
    """The estimate uses the network. `misfit` is the relative error of the mean path that it implies."""

    misfit: float


class NetworkFitFailure(Enum):
    """The network was not used, because its model could not be fitted."""

    MISSING_OUTCOMES = auto()
    NO_PERIOD_WITH_BOTH_ARMS = auto()
    UNSTABLE_DYNAMICS = auto()


@dataclass(frozen=True)
class NetworkSizeUnsupported:
    """The network was not used, because the panel's size is outside these limits."""

    min_period_count: int
    min_unit_count: int
    max_row_count: int


@dataclass(frozen=True)
class NetworkMisfit:
    """The network was not used, because the relative error of its implied mean path exceeds `max_misfit`."""

    misfit: float
    max_misfit: float


type NetworkRejection = NetworkFitFailure | NetworkSizeUnsupported | NetworkMisfit
type Diagnostic = (
    Caveat | PreTrendTest | TimeAdjustment | TrendAttribution | NetworkAccepted | NetworkRejection
)
