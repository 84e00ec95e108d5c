"""The interface between estimators and variance methods.

An estimator computes its point estimates and passes them to the analysis's `VarianceMethod`, which returns
the rows. In array shapes, R counts replications, n the units of a contrast and m its arms.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from knockon.estimands import Estimand
from knockon.estimators.base import Batch, Row
from knockon.estimators.clustering import Clustering
from knockon.numerics.arrays import Floats, Ints
from knockon.numerics.least_squares import Fit


@dataclass(frozen=True, eq=False)
class WeightingEstimates:
    """E inverse-probability-weighted estimates of one contrast, which share one pass over the pairs of units.

    The last is that of `fit`. If E is 2, the first is Horvitz-Thompson's.

    Attributes:
        fit: The weighted regression, with one contrast.
        weights: Signed inverse-probability weights, zero outside a unit's observed arm, shape (R, m, n).
        terms: `weights` times the outcome (Horvitz-Thompson) or the residual (`fit`), shape (E, R, m, n).
        horvitz_thompson_scores: Each unit's part of Horvitz-Thompson's error, shape (E - 1, R, n).
        estimates: E arrays of shape (R,).
    """

    estimand: Estimand
    fit: Fit
    weights: Floats
    terms: Floats
    horvitz_thompson_scores: Floats
    estimates: list[Floats]

    @classmethod
    def from_fit(cls, batch: Batch, estimand: Estimand, fit: Fit, *, with_horvitz_thompson: bool) -> Self:
        view = batch.view(estimand)
        weights = view.arms * (estimand.weights * estimand.signs[:, None])
        responses = [view.outcome, fit.residuals] if with_horvitz_thompson else [fit.residuals]
        terms = weights * np.stack(responses)[:, :, None]
        unit_terms = terms[:-1].sum(axis=2)
        totals = unit_terms.sum(axis=2)
        scores = unit_terms - totals[..., None] * estimand.population_weights
        return cls(estimand, fit, weights, terms, scores, [*totals, fit.estimates[:, 0]])

    @property
    def has_horvitz_thompson(self) -> bool:
        return len(self.horvitz_thompson_scores) > 0

    def stack_scores(self, fit_scores: Floats) -> Floats:
        """Return the scores of all estimates, shape (E, R, n), given those of the fit, shape (R, n)."""
        return np.concatenate([self.horvitz_thompson_scores, fit_scores[None]])

    def compute_variances(self, aronow_samii: Callable[[Floats], Floats]) -> Floats:
        """Apply an Aronow-Samii variance to the terms of every estimate. The result has shape (E, R)."""
        estimate_count, _, arm_count, unit_count = self.terms.shape
        return aronow_samii(self.terms.reshape(-1, arm_count, unit_count)).reshape(estimate_count, -1)

    def mask_unidentified(self, variances: Floats) -> Floats:
        """Return `variances`, shape (E, R), with NaN where the fit has no estimate, as with an empty arm."""
        return np.where(np.isnan(self.fit.estimates[:, 0]), np.nan, variances)


@dataclass(frozen=True, eq=False)
class RegressionEstimates:
    """The contrasts of one model-based fit, whose errors have the same clustering.

    Attributes:
        units: Indices of the fitted units, shape (n,).
        names: The name of each contrast of `fit`.
        estimand: The contrast whose exposures `fit` compares. None if `fit` is a response model.
    """

    fit: Fit
    units: Ints
    names: Sequence[str]
    clustering: Clustering
    estimand: Estimand | None = None


class VarianceMethod(Protocol):
    """A way to compute standard errors and intervals. The `variance` option selects one by name."""

    @property
    def is_guarded(self) -> bool:
        """Whether intervals have the small-sample corrections, and are extended over Lee's bounds."""

    @property
    def is_network_hac(self) -> bool:
        """Whether every variance is network HAC, so that `bandwidth` applies and defaults to Leung's rule."""

    def make_weighting_rows(self, batch: Batch, weighting: WeightingEstimates) -> list[Row]:
        """Return a row for each of `weighting.estimates`."""

    def make_regression_rows(self, batch: Batch, regression: RegressionEstimates) -> Iterator[Row]:
        """Yield a row for each of `regression.names`."""
