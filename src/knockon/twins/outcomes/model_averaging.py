"""The shape of the response to other units' treatment: a BIC-weighted average of regressions on scores.

The regressors are columns of an *exposure matrix*; see `build_exposure_matrix`.
"""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy import special

from knockon.diffusion.tabular.baseline import Scaler
from knockon.numerics.arrays import Bools, Floats, iter_batch_sizes, safe_divide
from knockon.numerics.residuals import residualize
from knockon.twins.outcomes.coefficients import DOSE_COUNT, build_doses
from knockon.twins.outcomes.features import OutcomeFeatures
from knockon.twins.outcomes.noise import SharedNoise

ASSIGNMENT_COUNT = 200  # from which the expected doses are estimated
MIN_TWO_HOP_PROBABILITY = 0.25  # a less probable two-hop effect is dropped, since it slows every replication

# The columns of an exposure matrix. A dose's product with own treatment is `DOSE_COUNT` columns after it.
OWN_COLUMN = 0
ANY_COLUMN = 1
SHARE_COLUMN = 2
COUNT_COLUMN = 3
DOSE_COLUMNS = slice(1, 1 + 2 * DOSE_COUNT)
TWO_HOP_COLUMN = 1 + 2 * DOSE_COUNT
EXPOSURE_COLUMN_COUNT = TWO_HOP_COLUMN + 1


def build_exposure_matrix(features: OutcomeFeatures, treatment: Bools) -> Floats:
    """Return own treatment, the doses and the two-hop deviation, shape (N, EXPOSURE_COLUMN_COUNT)."""
    network = features.network
    doses = build_doses(treatment, network.count_neighbours(treatment), network.degree)
    return np.vstack([treatment, doses, features.compute_two_hop_deviation(treatment)]).T


def estimate_expected_doses(features: OutcomeFeatures, rng: np.random.Generator) -> Floats:
    """Return the mean doses under independent treatment with the propensities, shape (N, 2 * DOSE_COUNT)."""
    network = features.network
    total = np.zeros(())
    for batch_size in iter_batch_sizes(ASSIGNMENT_COUNT, DOSE_COUNT * len(network)):
        treated_counts = network.count_neighbours(
            rng.random((batch_size, len(network))) < features.propensity
        )
        total = total + build_doses(features.propensity, treated_counts, network.degree).sum(axis=1)
    return total.T / ASSIGNMENT_COUNT


def _list_candidate_models() -> list[list[int]]:
    """Return the columns of each model: one or two doses, with optional interactions and two-hop effect."""
    models = []
    for dose_count in (1, 2):
        dose_sets = combinations(range(1, 1 + DOSE_COUNT), dose_count)
        for dose_columns, has_interactions, has_two_hop in product(dose_sets, (False, True), (False, True)):
            columns = [OWN_COLUMN, *dose_columns]
            if has_interactions:
                columns += [DOSE_COUNT + column for column in dose_columns]
            if has_two_hop:
                columns.append(TWO_HOP_COLUMN)
            models.append(columns)
    return models


def _compute_log_prior(columns: list[int]) -> int:
    """Penalize each dose beyond what BIC does, and a threshold twice, since such responses are rarer."""
    dose_columns = [column for column in columns if OWN_COLUMN < column <= DOSE_COUNT]
    threshold_count = sum(column > COUNT_COLUMN for column in dose_columns)
    return -(len(dose_columns) + threshold_count)


CANDIDATE_MODELS = _list_candidate_models()
SLOPE_COUNTS = np.array([len(columns) - 1 for columns in CANDIDATE_MODELS])  # excluding own treatment
HAS_TWO_HOP = np.array([TWO_HOP_COLUMN in columns for columns in CANDIDATE_MODELS])
LOG_PRIORS = np.array([_compute_log_prior(columns) for columns in CANDIDATE_MODELS])


class AveragedResponse(NamedTuple):
    """The result of `ResponseModelAverage.average_models`.

    Attributes:
        slopes: The slopes in the exposure columns, with zero for own treatment.
        shrinkage_factor: From 0 to 1. The square of an estimate exceeds that of the effect by the estimate's
            variance, which would appear as estimator bias. Multiplying by this factor removes the excess.
    """

    slopes: Floats
    shrinkage_factor: float


class ResponseModelAverage:
    """Generalized least squares on an exposure matrix.

    Ordinary least squares would mistake correlated noise for effects of distant units.

    Args:
        exposure: The exposure matrix of n units.
        controls: The variables to condition on, shape (n, q).
        scores: The real normal scores, shape (n,). They determine only the correlation of the noise.
        shared_noise: The covariance structure of the n units.
    """

    def __init__(self, exposure: Floats, controls: Floats, scores: Floats, shared_noise: SharedNoise) -> None:
        residuals = residualize(scores, np.hstack([exposure, controls]))
        self._shared_noise = shared_noise
        self._noise = shared_noise.fit(residuals, float(residuals.var()))
        self._control_basis = _build_orthonormal_basis(controls)
        self._weighted_control_basis = shared_noise.solve(self._noise, self._control_basis)

        regressors = self._partial_out_controls(exposure)
        norms = np.linalg.norm(regressors, axis=0)
        # A column that the controls explain has the norm zero, and so the slope zero.
        self._norms = np.where(norms > 1e-4 * np.linalg.norm(exposure, axis=0), norms, 0)
        regressors *= safe_divide(1, self._norms)
        self._weighted_regressors = shared_noise.solve(self._noise, regressors)
        self._gram = self._weighted_regressors.T @ regressors

    def fit_slopes(self, values: Floats, columns: list[int]) -> Floats:
        """Regress `values`, shape (n,), on the given `columns`. The other columns have the slope zero."""
        cross_products = self._weighted_regressors.T @ self._partial_out_controls(values)
        return self._solve_normal_equations(cross_products, columns)

    def average_models(self, scores: Floats) -> AveragedResponse:
        """Average the candidate models of `scores`, shape (n,), by their approximate posterior probability.

        One regression on all the doses would fit a steep response to noise.
        """
        unit_count = len(scores)
        response = self._partial_out_controls(scores[:, None])
        cross_products = self._weighted_regressors.T @ response[:, 0]
        total_squares = np.sum(response * self._shared_noise.solve(self._noise, response))

        # The first row is the null model, which has only own treatment.
        models = [[OWN_COLUMN], *CANDIDATE_MODELS]
        slopes = np.array([self._solve_normal_equations(cross_products, columns) for columns in models])
        explained_squares = slopes * self._norms @ cross_products
        residual_squares = np.maximum(total_squares - explained_squares, 1e-12 * total_squares + 1e-300)
        chi_squares = unit_count * np.log(residual_squares[0] / residual_squares[1:])

        log_evidence = (chi_squares - np.log(unit_count) * SLOPE_COUNTS) / 2 + LOG_PRIORS
        if special.softmax(log_evidence) @ HAS_TWO_HOP < MIN_TWO_HOP_PROBABILITY:
            log_evidence[HAS_TWO_HOP] = -np.inf
        weights = special.softmax(log_evidence)
        noise_share = safe_divide(weights @ SLOPE_COUNTS, weights @ chi_squares, 1)
        shrinkage_factor = float(np.sqrt(1 - noise_share)) if 0 < noise_share < 1 else 0.0
        spillover_slopes = weights @ slopes[1:, OWN_COLUMN + 1 :]
        return AveragedResponse(np.r_[0, spillover_slopes], shrinkage_factor)

    def build_instrument(self, slopes: Floats) -> Floats:
        """Return the standardized random part of a response, shape (n,), which identifies its size."""
        values = self._weighted_regressors @ (slopes * self._norms)
        return values * safe_divide(1, values.std())

    def _partial_out_controls(self, values: Floats) -> Floats:
        weighted_basis = self._weighted_control_basis.T
        coefficients = np.linalg.solve(weighted_basis @ self._control_basis, weighted_basis @ values)
        return values - self._control_basis @ coefficients

    def _solve_normal_equations(self, cross_products: Floats, columns: list[int]) -> Floats:
        solution, *_ = np.linalg.lstsq(
            self._gram[np.ix_(columns, columns)], cross_products[columns], rcond=1e-6
        )
        slopes = np.zeros(len(cross_products))
        slopes[columns] = solution
        return slopes * safe_divide(1, self._norms)


def _build_orthonormal_basis(controls: Floats) -> Floats:
    """Return an orthonormal basis of the span of `controls` and a constant."""
    unit_count = len(controls)
    vectors, singular_values, _ = np.linalg.svd(Scaler.fit(controls)(controls), full_matrices=False)
    is_nonzero = singular_values > 1e-6 * singular_values[0]
    return np.column_stack([vectors[:, is_nonzero], np.full(unit_count, unit_count**-0.5)])
