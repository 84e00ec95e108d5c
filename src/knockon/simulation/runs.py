"""The estimates of many replications, and their means with Monte Carlo standard errors.

Shapes in this package: C contrasts, V values (`VALUE_NAMES`), E estimators and R replications.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide

# The fields of an estimator's `Row` that are stored for each replication.
ROW_FIELDS = ("estimate", "std_error", "conf_low", "conf_high", "p_value")
VALUE_NAMES = (*ROW_FIELDS, "truth")


class MonteCarloEstimate(NamedTuple):
    """A statistic over replications, with its Monte Carlo standard error."""

    value: Floats
    std_error: Floats


@dataclass(frozen=True, eq=False)
class Runs:
    """The results for one contrast in one scenario. All estimators saw the same replications.

    Index it by one of `VALUE_NAMES` to get an array of shape (E, R).

    Attributes:
        estimators: The estimators' names.
        values: Shape (V, E, R), with NaN where an estimator gave no value.
        population_indices: The population of each replication, in ascending order, shape (R,).
        refit_changes: For each refit of a twin, the result of `compute_refit_change`, shape (2, E).
    """

    estimators: list[str]
    values: Floats
    population_indices: Ints
    refit_changes: Sequence[Floats] = ()

    def __getitem__(self, value_name: str) -> Floats:
        return self.values[VALUE_NAMES.index(value_name)]

    def __len__(self) -> int:
        return len(self.population_indices)

    @cached_property
    def errors(self) -> Floats:
        """The estimates minus the truth, shape (E, R)."""
        return self["estimate"] - self["truth"]

    @cached_property
    def is_complete(self) -> Bools:
        """Whether a replication gave both an estimate and an interval, shape (E, R)."""
        return np.isfinite(self["estimate"]) & np.isfinite(self["conf_low"]) & np.isfinite(self["conf_high"])

    def has_estimates(self, estimator: str) -> bool:
        """Return whether `estimator` gave an estimate in any replication."""
        return bool(np.isfinite(self["estimate"][self.estimators.index(estimator)]).any())

    def drop_estimators(self, names: Sequence[str]) -> Self:
        """Return these runs without the named estimators. The arrays are copied only if one is present."""
        kept_indices = [index for index, name in enumerate(self.estimators) if name not in names]
        if len(kept_indices) == len(self.estimators):
            return self
        return replace(
            self,
            estimators=[self.estimators[index] for index in kept_indices],
            values=self.values[:, kept_indices],
            refit_changes=[change[:, kept_indices] for change in self.refit_changes],
        )

    def mask_incomplete(self, values: Floats | Bools) -> Floats:
        """Return `values`, shape (E, R), with NaN where the estimate, interval or truth is missing."""
        return np.where(self.is_complete & np.isfinite(self["truth"]), values, np.nan)

    def compute_mean(self, values: Floats) -> MonteCarloEstimate:
        """Average the finite `values`, shape (..., R), over the replications."""
        return compute_clustered_mean(values, self.population_indices)

    def iter_refit_runs(self) -> Iterator[Self]:
        """Yield the runs that each refit would give, by shifting and rescaling estimates and intervals."""
        bias = self.compute_mean(self.errors).value[:, None]
        for bias_shift, std_error_ratio in np.expand_dims(self.refit_changes, -1):
            errors = bias + bias_shift + std_error_ratio * (self.errors - bias)
            values = self.values.copy()
            for name in ("estimate", "conf_low", "conf_high"):
                offsets = std_error_ratio * (self[name] - self["estimate"])
                values[VALUE_NAMES.index(name)] = self["truth"] + errors + offsets
            yield replace(self, values=values, refit_changes=())

    def tidy(self) -> pd.DataFrame:
        """Return one row per estimator and replication. `rep` counts from zero in each population."""
        estimator_count = len(self.estimators)
        replication_indices = pd.Series(self.population_indices).groupby(self.population_indices).cumcount()
        return pd.DataFrame(
            {
                "estimator": np.repeat(self.estimators, len(self)),
                "rep": np.tile(replication_indices, estimator_count),
                **{name: self[name].ravel() for name in VALUE_NAMES},
                "population": np.tile(self.population_indices, estimator_count),
            }
        )


def compute_refit_change(original_values: Floats, refit_values: Floats) -> Floats:
    """Measure how a refit of a twin changes each estimator's bias and standard error.

    The replications are paired: they share their assignments and noise, so a few are enough.

    Args:
        original_values: The values on the twin, shape (C, V, E, R).
        refit_values: The values on the refit, of the same shape.

    Returns:
        The shift in bias, then the ratio of mean standard errors, shape (C, 2, E).
    """
    values = dict(zip(VALUE_NAMES, np.moveaxis(np.stack([original_values, refit_values]), 2, 0), strict=True))
    is_paired = np.isfinite(values["estimate"] + values["std_error"] + values["truth"]).all(axis=0)
    original_error, refit_error = np.where(is_paired, values["estimate"] - values["truth"], 0).sum(axis=-1)
    original_std_error, refit_std_error = np.where(is_paired, values["std_error"], 0).sum(axis=-1)
    bias_shift = safe_divide(refit_error - original_error, is_paired.sum(axis=-1))
    std_error_ratio = safe_divide(refit_std_error, original_std_error, 1)
    return np.stack([bias_shift, std_error_ratio], axis=1)


def compute_clustered_mean(values: Floats, population_indices: Ints) -> MonteCarloEstimate:
    """Average the finite `values`, with a standard error clustered by population.

    With few populations the clustered error is itself noisy, so it is bounded below by the standard error
    for independent replications.

    Args:
        values: Shape (..., R).
        population_indices: The population of each replication, in ascending order, shape (R,).
    """
    is_finite = np.isfinite(values)
    count = is_finite.sum(axis=-1)
    mean = safe_divide(np.where(is_finite, values, 0).sum(axis=-1), count, np.nan)
    residuals = np.where(is_finite, values - mean[..., None], 0)

    cluster_starts = np.flatnonzero(np.diff(population_indices, prepend=-1))
    cluster_count = np.logical_or.reduceat(is_finite, cluster_starts, axis=-1).sum(axis=-1)
    cluster_sums = np.add.reduceat(residuals, cluster_starts, axis=-1)
    clustered_variance = np.square(cluster_sums).sum(axis=-1) * safe_divide(cluster_count, cluster_count - 1)
    independent_variance = np.square(residuals).sum(axis=-1) * safe_divide(count, count - 1, np.nan)
    variance_of_sum = np.maximum(clustered_variance, independent_variance)
    return MonteCarloEstimate(mean, safe_divide(np.sqrt(variance_of_sum), count, np.nan))
