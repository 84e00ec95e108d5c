"""The two arms of a table: a test of their covariate balance, and calibration of their outcomes."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize, special

from knockon.diffusion.convergence import report_nonconvergence
from knockon.diffusion.tabular.baseline import Scaler
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.residuals import subtract_group_means
from knockon.twins.encoding.marginal import Marginal
from knockon.twins.outcomes.calibration import MOMENT_TOLERANCE

IMBALANCE_P_VALUE = 1e-3  # of the joint test of the covariates
IMBALANCE_Z_SCORE = 2.6  # of the difference between the arms in the outcome that the covariates predict
MIN_ADJUSTMENT_EFFECT = 0.5  # in standard errors, for adjustment to count as changing the estimate

MIN_ARM_SIZE = 10
FULL_WEIGHT_ARM_SIZE = 50  # the variance of a smaller arm is noisy, so it has less weight
MAX_LOG_NOISE_SCALE = 0.35
MAX_ODDS_PROPENSITY = 0.9  # bounds the odds in `_build_regressors`
MAX_EVALUATIONS = 5
MEAN_WEIGHT = 10  # of the errors in the means, relative to those in the log variances
VARIANCE_FLOOR = 0.01  # relative to the outcome's variance
RIDGE_WEIGHT = 0.1  # keeps unidentified parameters at zero, such as the noise scale of a binary outcome
FINITE_DIFFERENCE_STEP = 0.03  # wide, since rounded outcomes are step functions

ARM_COUNT = 2
LINEAR_COEFFICIENT_COUNT = 4  # an intercept and the columns of `_build_regressors`


class Imbalance(NamedTuple):
    """The result of testing covariate balance between the arms, within groups.

    Attributes:
        is_significant: Whether the imbalance is statistically significant.
        changes_estimate: Whether adjusting for the covariates changes the estimated effect.
    """

    is_significant: bool = False
    changes_estimate: bool = False

    @classmethod
    def from_experiment(
        cls, features: Floats, groups: Ints, treatment: Bools, outcome: Floats | None
    ) -> Self:
        """Test the balance of `features`, shape (n, f). The other arguments have the shape (n,)."""
        is_significant = _test_joint_balance(
            subtract_group_means(features.astype(float), groups),
            subtract_group_means(treatment.astype(float), groups),
        )
        if outcome is None:
            return cls(is_significant)

        is_measured = np.isfinite(outcome)

        def centre_measured(values: Floats | Bools) -> Floats:
            return subtract_group_means(values[is_measured].astype(float), groups[is_measured])

        adjustment = _measure_adjustment(
            centre_measured(features), centre_measured(treatment), centre_measured(outcome)
        )
        changes_estimate = (
            adjustment.absolute_difference > MIN_ADJUSTMENT_EFFECT * adjustment.estimate_std_error
        )
        if changes_estimate and adjustment.absolute_difference > IMBALANCE_Z_SCORE * adjustment.null_std_dev:
            is_significant = True
        return cls(is_significant, changes_estimate)


class _Adjustment(NamedTuple):
    """The effect of covariate adjustment on an estimate.

    Attributes:
        absolute_difference: The absolute difference between the unadjusted and the adjusted estimate.
        estimate_std_error: The standard error of the adjusted estimate.
        null_std_dev: The standard deviation of the difference under randomization.
    """

    absolute_difference: float
    estimate_std_error: float
    null_std_dev: float


def _test_joint_balance(features: Floats, treatment: Floats) -> bool:
    """Return whether the centred `features` predict the centred `treatment`, by the score test n R²."""
    slopes, _, rank, _ = np.linalg.lstsq(features, treatment, rcond=1e-6)
    if not rank:
        return False
    chi_square = safe_divide(len(treatment) * treatment @ features @ slopes, treatment @ treatment)
    return bool(special.chdtrc(rank, chi_square) < IMBALANCE_P_VALUE)


def _measure_adjustment(features: Floats, treatment: Floats, outcome: Floats) -> _Adjustment:
    """Compare the regressions of `outcome` on `treatment` with and without `features`, all centred."""

    def partial_out_features(values: Floats) -> Floats:
        slopes, *_ = np.linalg.lstsq(features, values, rcond=1e-6)
        return values - features @ slopes

    partial_treatment = partial_out_features(treatment)
    partial_outcome = partial_out_features(outcome)
    treatment_squares = treatment @ treatment
    partial_squares = partial_treatment @ partial_treatment
    unadjusted = safe_divide(treatment @ outcome, treatment_squares)
    adjusted = safe_divide(partial_treatment @ partial_outcome, partial_squares)
    residuals = partial_outcome - adjusted * partial_treatment
    predicted_outcome = outcome - adjusted * treatment - residuals
    return _Adjustment(
        absolute_difference=float(abs(unadjusted - adjusted)),
        estimate_std_error=float(safe_divide(np.linalg.norm(partial_treatment * residuals), partial_squares)),
        null_std_dev=float(np.sqrt(safe_divide(np.var(predicted_outcome), treatment_squares))),
    )


class WeightedSample(NamedTuple):
    """The values of n weighted units, each under one treatment.

    Attributes:
        values: K outcomes or scores for each unit, shape (K, n).
        treatment, propensity, weights: Shape (n,).
    """

    values: Floats
    treatment: Bools
    propensity: Floats
    weights: Floats


@dataclass(frozen=True)
class ArmCalibration:
    """Shifts a score linearly in treatment and propensity, and scales its noise by arm.

    Attributes:
        scaler: Standardizes the regressors of the shift.
        linear_coefficients: An intercept and the slopes in those regressors.
        noise_scales: The factors for the untreated and the treated, shape (2,).
    """

    scaler: Scaler
    linear_coefficients: Floats
    noise_scales: Floats

    @classmethod
    def fit(
        cls, marginal: Marginal, synthetic: WeightedSample, mean_scores: Floats, real: WeightedSample
    ) -> ArmCalibration:
        """Match each arm's variance, its mean, and its mean when it is weighted towards the other arm.

        Args:
            marginal: The outcome's distribution.
            synthetic: The model's scores for n units.
            mean_scores: The centres about which their noise is scaled, shape (n,).
            real: The real outcomes.
        """
        scaler = Scaler.fit(_build_regressors(real.treatment, real.propensity))
        outcome_mean = real.values.mean()
        outcome_scale = real.values.std() or 1
        variance_weights = np.minimum(np.bincount(real.treatment) / FULL_WEIGHT_ARM_SIZE, 1) ** 2

        def compute_moments(sample: WeightedSample, outcomes: Floats) -> Floats:
            standardized = (outcomes - outcome_mean) / outcome_scale
            unit_means = standardized.mean(axis=0)
            weights = sample.weights / sample.weights.sum()
            scaled_regressors = scaler(_build_regressors(sample.treatment, sample.propensity))
            regressors = np.column_stack([np.ones(len(weights)), scaled_regressors])
            arm_weights = np.array([~sample.treatment, sample.treatment]) * weights
            arm_totals = [arm_weights @ unit_means, arm_weights @ (standardized**2).mean(axis=0)]
            arm_means, arm_mean_squares = safe_divide(arm_totals, arm_weights.sum(axis=1))
            log_variances = np.log(arm_mean_squares - arm_means**2 + VARIANCE_FLOOR)
            return np.r_[MEAN_WEIGHT * (weights * unit_means) @ regressors, variance_weights * log_variances]

        def build_calibration(parameters: Floats) -> ArmCalibration:
            log_noise_scales, linear_coefficients = np.split(parameters, [ARM_COUNT])
            return cls(scaler, linear_coefficients, np.exp(log_noise_scales))

        target_moments = compute_moments(real, real.values)

        def compute_residuals(parameters: Floats) -> Floats:
            calibrate = build_calibration(parameters)
            outcomes = marginal.decode(
                calibrate(synthetic.values, mean_scores, synthetic.treatment, synthetic.propensity)
            )
            return np.r_[compute_moments(synthetic, outcomes) - target_moments, RIDGE_WEIGHT * parameters]

        def compute_jacobian(parameters: Floats) -> Floats:
            differences = [
                compute_residuals(parameters + step) - compute_residuals(parameters - step)
                for step in FINITE_DIFFERENCE_STEP * np.eye(len(parameters))
            ]
            return np.transpose(differences) / (2 * FINITE_DIFFERENCE_STEP)

        bounds = np.r_[np.full(ARM_COUNT, MAX_LOG_NOISE_SCALE), np.full(LINEAR_COEFFICIENT_COUNT, np.inf)]
        solution = optimize.least_squares(
            compute_residuals,
            np.zeros(len(bounds)),
            compute_jacobian,
            (-bounds, bounds),
            max_nfev=MAX_EVALUATIONS,
        )
        # The first two moments determine the arms' means, and each has the standard error 1 / sqrt(n).
        mean_errors = abs(solution.fun[:ARM_COUNT]) / MEAN_WEIGHT
        if not np.all(mean_errors <= MOMENT_TOLERANCE / np.sqrt(len(real.treatment))):
            report_nonconvergence("Calibrating the arms", "their mean outcomes may differ from the data's")
        return build_calibration(solution.x)

    def __call__(self, scores: Floats, mean_scores: Floats, treatment: Bools, propensity: Floats) -> Floats:
        """Return the calibrated `scores`, shape (..., n). The other arguments have the shape (n,)."""
        regressors = self.scaler(_build_regressors(treatment, propensity))
        shift = self.linear_coefficients[0] + regressors @ self.linear_coefficients[1:]
        return mean_scores + shift + self.noise_scales[treatment.astype(int)] * (scores - mean_scores)


def _build_regressors(treatment: Bools, propensity: Floats) -> Floats:
    """Return treatment, the propensity of the treated, and the propensity odds of the untreated."""
    clipped = np.minimum(propensity, MAX_ODDS_PROPENSITY)
    odds = clipped / (1 - clipped)
    return np.column_stack([treatment, treatment * propensity, ~treatment * odds])
