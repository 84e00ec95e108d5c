"""Calibration of a twin's effects to its experiment's, which early stopping shrinks and noise distorts.

The shape of the response is selected on normal scores, whose noise has light tails. Its size is then matched
on the outcome's own scale, on which effects are measured.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from knockon.diffusion.convergence import report_nonconvergence
from knockon.diffusion.tabular.baseline import Scaler
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.residuals import fit_thresholded_slope, residualize
from knockon.twins.encoding.marginal import Marginal
from knockon.twins.outcomes.coefficients import DOSE_COUNT, FULL_SHARE_RANGE, OutcomeCoefficients
from knockon.twins.outcomes.features import TERM_COUNT, ExposureTerm, OutcomeFeatures
from knockon.twins.outcomes.model_averaging import (
    ANY_COLUMN,
    COUNT_COLUMN,
    DOSE_COLUMNS,
    EXPOSURE_COLUMN_COUNT,
    SHARE_COLUMN,
    TWO_HOP_COLUMN,
    ResponseModelAverage,
    build_exposure_matrix,
    estimate_expected_doses,
)
from knockon.twins.outcomes.noise import NoiseModel, SharedNoise
from knockon.twins.outcomes.saturation import ShareBasis, ShareResponse

MIN_SCORE_VARIANCE = 0.1
# A slope in the group's treated share is extrapolated beyond the observed shares only below this error.
MAX_SHARE_SLOPE_ERROR = 0.7
# Shares whose variance is a smaller fraction of that under Bernoulli assignment were set, not randomized.
MIN_SHARE_VARIANCE_RATIO = 1 / 3
# Outliers in a rare exposure could otherwise rescale the averaged response by any factor.
MAX_RESCALING = 4

MAX_NEWTON_STEPS = 20
MOMENT_TOLERANCE = 0.5  # in standard errors; rounded outcomes are step functions, so no match is exact
DIFFERENCE_STEP = 0.25  # in normal scores; wide enough to span those steps
NEWTON_DAMPING = 0.05  # limits the step where the outcome is already at its bound
MAX_NEWTON_STEP_SIZE = 0.3  # the root mean square change in the scores
NEWTON_STEP_TOLERANCE = 1e-3

# The exposure terms that are also columns of the exposure matrix.
EXPOSURE_COLUMN_BY_TERM = {
    ExposureTerm.ANY: ANY_COLUMN,
    ExposureTerm.SHARE: SHARE_COLUMN,
    ExposureTerm.COUNT: COUNT_COLUMN,
    ExposureTerm.OWN_AND_ANY: ANY_COLUMN + DOSE_COUNT,
}
# All but own treatment times the count, which is unbounded and has no clipped counterpart among the terms.
BOUNDED_COLUMNS = [column for column in range(EXPOSURE_COLUMN_COUNT) if column != COUNT_COLUMN + DOSE_COUNT]
# The linear coefficients that moment matching sets: the intercept, own treatment and the expected terms.
MATCHED_INDICES = [0, 1 + ExposureTerm.OWN, *range(1 + TERM_COUNT, 1 + 2 * TERM_COUNT)]


class _MomentConditions(NamedTuple):
    """The regressors and instruments that `match_moments` takes, both of shape (n, p).

    The columns are `MATCHED_INDICES`, the degree interaction if it is significant, and the share response.

    Attributes:
        share_start: The index of the first column of the share response.
        share_model: The result of `ShareBasis.select_model`, if there is a basis.
    """

    regressors: Floats
    instruments: Floats
    share_start: int
    share_model: Floats | None


class EffectCalibration:
    """Fits `OutcomeCoefficients`. The constructor does the work that all bootstrap refits share.

    Args:
        features: The features of all N units.
        treatment: The observed assignment, shape (N,).
        units: The indices of the n units that have an outcome.
        marginal: The outcome's distribution.
        sampled_scores: K scores from the conditional model for each of `units`, shape (K, n).
        compute_mean_scores: Returns their expectation, shape (n,). It is called only if there are edges.
        real_scores: The real outcomes' scores, shape (n,). They determine only the regression weights.
        share_basis: The basis for `units`, if a design randomized their groups' treated shares.
        rng: Samples the assignments for the expected doses.
    """

    def __init__(
        self,
        features: OutcomeFeatures,
        treatment: Bools,
        units: Ints,
        marginal: Marginal,
        sampled_scores: Floats,
        compute_mean_scores: Callable[[], Floats],
        real_scores: Floats,
        share_basis: ShareBasis | None,
        rng: np.random.Generator,
    ) -> None:
        network = features.network
        self._features = features
        self._treatment = treatment
        self._units = units
        self._marginal = marginal
        self._share_basis = share_basis
        self._shared_noise = SharedNoise(network, units)

        terms = features.build_observed_terms(units, treatment)
        scaler = Scaler.fit(terms)
        self._linear_regressors = np.column_stack([np.ones(len(units)), scaler(terms)])
        self._exposure = build_exposure_matrix(features, treatment)[units]

        self._group_shares = network.average_groups(treatment)[units]
        self._share_controls = np.hstack([terms[:, :TERM_COUNT], features.build_group_controls()[units]])
        self._tests_group_share = share_basis is None and not self._has_fixed_shares()

        log_degrees = np.log1p(network.degree[units])
        self._degree_interaction = np.where(treatment[units], log_degrees, 0.0)
        degree_controls = [self._linear_regressors, self._exposure, log_degrees]
        if share_basis:
            degree_controls.append(share_basis.cell_indicators)
        self._degree_controls = np.column_stack(degree_controls)

        self._model_average = None
        self._base_linear_coefficients = np.zeros(self._linear_regressors.shape[1])
        self._base_exposure_slopes = np.zeros(EXPOSURE_COLUMN_COUNT)
        if network.degree[units].any():
            self._model_average = self._build_model_average(real_scores, rng)
            self._cancel_dose_response(self._model_average, compute_mean_scores(), scaler)
        self._base_scores = (
            sampled_scores
            + self._linear_regressors @ self._base_linear_coefficients
            + self._exposure @ self._base_exposure_slopes
        )

    def fit(self, outcome: Floats) -> OutcomeCoefficients:
        """Return the coefficients for a real or bootstrapped `outcome`, shape (n,)."""
        scores = self._marginal.encode(outcome)
        # Rounding the outcome attenuates slopes in its score by about the score's variance.
        attenuation = max(float(scores.var()), MIN_SCORE_VARIANCE)

        # Two pretests, which give the slope zero unless it is significant.
        share_slope, share_range = self._pretest_group_share(scores / attenuation)
        degree_slope = self._pretest_degree_interaction(scores)
        share_deviation = self._features.compute_group_share_deviation(self._treatment, share_range)
        share_effect = share_slope * share_deviation[self._units]
        model_scores = self._base_scores + share_effect
        conditions = self._build_moment_conditions(scores, has_degree_interaction=bool(degree_slope))

        # The spillover: averaged over models, rescaled to the outcome, and shrunk.
        adjusted_scores = scores - attenuation * share_effect - degree_slope * self._degree_interaction
        spillover_slopes = self._fit_spillover(
            adjusted_scores, attenuation, model_scores, conditions, outcome
        )
        model_scores = model_scores + self._exposure @ spillover_slopes

        # The remaining coefficients, given the spillover.
        solution = match_moments(
            self._marginal, model_scores, conditions.regressors, conditions.instruments, outcome
        )
        linear_changes, degree_slopes, share_coefficients = np.split(
            solution, [len(MATCHED_INDICES), conditions.share_start]
        )
        linear_coefficients = self._base_linear_coefficients.copy()
        linear_coefficients[MATCHED_INDICES] += linear_changes
        exposure_slopes = spillover_slopes + self._base_exposure_slopes

        noise_variance = attenuation**2 * model_scores.var(axis=0).mean()
        noise_model = self._fit_noise(scores, model_scores + conditions.regressors @ solution, noise_variance)
        return OutcomeCoefficients(
            linear_coefficients=linear_coefficients,
            exposure_slopes=exposure_slopes[DOSE_COLUMNS],
            two_hop_slope=float(exposure_slopes[TWO_HOP_COLUMN]),
            group_share_slope=share_slope,
            noise_model=noise_model,
            group_share_range=share_range,
            degree_interaction_slope=float(degree_slopes.sum()),  # of one element or none
            group_share_response=self._build_share_response(conditions, share_coefficients),
        )

    def _has_fixed_shares(self) -> bool:
        """Return whether the groups' treated shares vary too little, given the controls, to be random."""
        network = self._features.network
        propensity = self._features.propensity
        group_sizes = network.group_sizes[network.groups]
        bernoulli_variances = network.average_groups(propensity * (1 - propensity)) / group_sizes
        variance = residualize(self._group_shares, self._share_controls).var()
        return bool(variance < MIN_SHARE_VARIANCE_RATIO * bernoulli_variances[self._units].mean())

    def _build_model_average(self, real_scores: Floats, rng: np.random.Generator) -> ResponseModelAverage:
        features = self._features
        expected_doses = estimate_expected_doses(features, rng)
        controls = np.hstack([features.expected_terms, features.baseline_features, expected_doses])
        controls = controls[self._units]
        if self._share_basis:
            controls = np.hstack([controls, self._share_basis.arm_indicators])
        return ResponseModelAverage(self._exposure, controls, real_scores, self._shared_noise)

    def _cancel_dose_response(
        self, model_average: ResponseModelAverage, mean_scores: Floats, scaler: Scaler
    ) -> None:
        """Set the base coefficients to subtract the conditional model's own response to the doses."""
        slopes = self._base_exposure_slopes
        slopes[DOSE_COLUMNS] = -model_average.fit_slopes(mean_scores, BOUNDED_COLUMNS)[DOSE_COLUMNS]
        # The conditional model clips its terms to the training range. So do the linear coefficients, unlike
        # the exposure slopes, so they cancel it outside that range too.
        for term, column in EXPOSURE_COLUMN_BY_TERM.items():
            self._base_linear_coefficients[1 + term] = slopes[column] * scaler.standard_deviation[term]
            slopes[column] = 0

    def _pretest_group_share(self, scores: Floats) -> tuple[float, tuple[float, float]]:
        """Return the slope in the group's treated share, and the range of shares in which it applies.

        Only comparisons between groups identify it, and those are not necessarily randomized.
        """
        if not self._tests_group_share:
            return 0.0, FULL_SHARE_RANGE
        shares = self._group_shares
        groups = self._features.network.groups[self._units]
        slope, standard_error = fit_thresholded_slope(shares, self._share_controls, groups, scores)
        if standard_error < MAX_SHARE_SLOPE_ERROR:
            return slope, FULL_SHARE_RANGE
        return slope, (float(shares.min()), float(shares.max()))

    def _pretest_degree_interaction(self, scores: Floats) -> float:
        """Return the slope in own treatment times log(1 + degree)."""
        if self._model_average is None:
            return 0.0
        slope, _ = fit_thresholded_slope(self._degree_interaction, self._degree_controls, self._units, scores)
        return slope

    def _build_moment_conditions(self, scores: Floats, has_degree_interaction: bool) -> _MomentConditions:
        regressors = self._linear_regressors[:, MATCHED_INDICES]
        if has_degree_interaction:
            regressors = np.column_stack([regressors, self._degree_interaction])
        share_start = regressors.shape[1]
        basis = self._share_basis
        if basis is None:
            return _MomentConditions(regressors, regressors, share_start, share_model=None)
        share_model = basis.select_model(scores, self._share_controls, self._shared_noise)
        return _MomentConditions(
            regressors=np.hstack([regressors, basis.regressors @ share_model]),
            instruments=np.hstack([regressors, basis.cell_indicators @ share_model]),
            share_start=share_start,
            share_model=share_model,
        )

    def _fit_spillover(
        self,
        scores: Floats,
        attenuation: float,
        model_scores: Floats,
        conditions: _MomentConditions,
        outcome: Floats,
    ) -> Floats:
        """Return the slopes in the exposure columns: their shape from `scores`, their size from `outcome`."""
        if self._model_average is None:
            return np.zeros(EXPOSURE_COLUMN_COUNT)
        average = self._model_average.average_models(scores)
        if not average.shrinkage_factor:
            return np.zeros(EXPOSURE_COLUMN_COUNT)

        response = self._exposure @ average.slopes
        standardized_response = (response - response.mean()) / response.std()
        instrument = self._model_average.build_instrument(average.slopes)
        *_, response_slope = match_moments(
            self._marginal,
            model_scores,
            np.column_stack([conditions.regressors, standardized_response]),
            np.column_stack([conditions.instruments, instrument]),
            outcome,
        )
        rescaling = np.clip(safe_divide(response_slope, response.std()), 0, MAX_RESCALING / attenuation)
        return average.shrinkage_factor * rescaling * average.slopes

    def _build_share_response(
        self, conditions: _MomentConditions, coefficients: Floats
    ) -> ShareResponse | None:
        if self._share_basis is None or conditions.share_model is None:
            return None
        return self._share_basis.build_response(conditions.share_model @ coefficients)

    def _fit_noise(self, scores: Floats, fitted_scores: Floats, variance: float) -> NoiseModel:
        """Fit the residuals' correlation, after rounding `fitted_scores`, shape (K, n), like the data."""
        expected_scores = self._marginal.encode(self._marginal.decode(fitted_scores)).mean(axis=0)
        return self._shared_noise.fit(scores - expected_scores, variance)


def match_moments(
    marginal: Marginal, model_scores: Floats, regressors: Floats, instruments: Floats, outcome: Floats
) -> Floats:
    """Find by Newton's method the slopes at which the residuals are orthogonal to the instruments.

    The residuals are `outcome` minus the mean of `marginal.decode(model_scores + regressors @ slopes)`.

    Args:
        marginal: The outcome's distribution.
        model_scores: K sampled scores for each of n units, shape (K, n).
        regressors: Shape (n, p). The first column is the constant.
        instruments: Shape (n, p).
        outcome: Shape (n,).

    Returns:
        The slopes, shape (p,).
    """

    def predict_outcome(slopes: Floats, offset: float = 0) -> Floats:
        return marginal.decode(model_scores + regressors @ slopes + offset).mean(axis=0)

    # Start from least squares on the scores, since the derivative is zero beyond the outcome's bounds.
    score_residuals = marginal.encode(outcome) - model_scores.mean(axis=0)
    slopes: Floats = np.linalg.lstsq(regressors, score_residuals, rcond=1e-2)[0]
    for _ in range(MAX_NEWTON_STEPS):
        difference = predict_outcome(slopes, DIFFERENCE_STEP) - predict_outcome(slopes, -DIFFERENCE_STEP)
        derivative = difference / (2 * DIFFERENCE_STEP)
        derivative += NEWTON_DAMPING * derivative.mean()
        moments = instruments.T @ (outcome - predict_outcome(slopes))
        step = np.linalg.lstsq(instruments.T * derivative @ regressors, moments, rcond=1e-4)[0]
        step_size = np.sqrt(np.mean((regressors @ step) ** 2))
        slopes += step / max(1, step_size / MAX_NEWTON_STEP_SIZE)
        if step_size < NEWTON_STEP_TOLERANCE:
            break

    moments = instruments.T @ (outcome - predict_outcome(slopes))
    tolerances = MOMENT_TOLERANCE * outcome.std() * np.linalg.norm(instruments, axis=0)
    if not np.all(abs(moments) <= tolerances):
        report_nonconvergence(
            "Calibrating the effects", "the twin's or its refits' may differ from the data's"
        )
    return slopes
