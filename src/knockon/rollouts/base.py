"""The interface of a roll-out method: a function from a `Series` of T periods to an `Effect`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from knockon.data.panel import Series
from knockon.errors import InputError
from knockon.estimators.base import Row
from knockon.numerics.arrays import Floats
from knockon.rollouts.diagnostics import Diagnostic


class IdentificationError(InputError):
    """The observed treatment schedule does not identify a method's parameters."""


@dataclass(frozen=True, eq=False)
class Effect:
    """The total effect in each period: of treating every unit from the roll-out's start, against none.

    Attributes:
        total: Estimates and intervals, shape (T,), with NaN for values that the method does not provide.
        path: Maps treated shares (T,) to the mean outcome (T,), if the method has a model of it.
        control: Lower and upper confidence limits for the mean outcome with no unit treated, shape (2, T).
        direct: The effect of a unit's own treatment, averaged over the treated unit-periods, shape (1,).
        by_exposure: An event study's estimates by the number of periods since treatment.
        notes: Sentences that are shown with the result.
        null_estimate_reason: Why a period's estimate is NaN.
        null_interval_reason: Why a period has an estimate but no interval.
        diagnostics: Records of what a built-in method assumed or detected, which are shown before `notes`.
    """

    total: Row
    path: Callable[[Floats], Floats] | None = None
    control: Floats | None = None
    direct: Row | None = None
    by_exposure: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    null_estimate_reason: str = "The method gives no estimate for some periods."
    null_interval_reason: str = "The method gives no interval."
    diagnostics: tuple[Diagnostic, ...] = ()

    @classmethod
    def from_estimates(
        cls, estimates: Floats, variances: Floats | float = np.nan, df: Floats | float = np.inf, **fields: Any
    ) -> Self:
        """Build an effect with t intervals.

        Args:
            estimates: The total effect, shape (T,). Infinite values become NaN.
            variances: Their variances. NaN gives no interval.
            df: The degrees of freedom of the intervals.
            **fields: Other attributes of the effect.
        """
        estimates = np.where(np.isfinite(estimates), estimates, np.nan)
        return cls(Row.of("global", estimates, np.broadcast_to(variances, estimates.shape), df), **fields)


type Method = Callable[[Series], Effect]


def get_numeric_columns(row: Row) -> dict[str, Floats]:
    """Return the estimate, standard error, confidence limits and p-value of `row`, by column name."""
    columns = row._asdict()
    del columns["contrast"]
    return columns
