"""Causal message passing (Shirani and Bayati 2024; Bayati, Luo, Overman, Shirani and Xiong 2024).

It regresses the outcome's moments on features of the previous period's moments and of the treated shares.
It then iterates the fitted transition from the last untreated period, under other treated shares.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knockon.data.panel import Series
from knockon.errors import InputError, check_minimum
from knockon.numerics.arrays import Floats, safe_divide
from knockon.rollouts.base import Effect, IdentificationError
from knockon.rollouts.diagnostics import Caveat

# The iteration stops when a feature reaches this magnitude, before it can overflow.
MAX_FEATURE_MAGNITUDE = 1e100
# Dynamics are unstable if an effect exceeds this multiple of the mean's range per unit of treated share.
MAX_STABLE_EFFECT_RATIO = 100
# Relative tolerances below which a feature is constant, and the features are collinear.
CONSTANT_TOLERANCE = 1e-12
RANK_TOLERANCE = 1e-9


class State(NamedTuple):
    """The inputs of a feature function, for n periods.

    Attributes:
        moments: The outcome's mean, variance and higher central moments, shape (moments, n).
        share: The treated share in the same period, shape (n,).
        next_share: The treated share in the period to be predicted, shape (n,).
    """

    moments: Floats
    share: Floats
    next_share: Floats

    @property
    def mean(self) -> Floats:
        return self.moments[0]

    @property
    def variance(self) -> Floats:
        return self.moments[1]


def first_order(state: State) -> list[Floats]:
    """Return the features of FO-CMP: the mean, the next treated share, and the mean times the share."""
    return [state.mean, state.next_share, state.mean * state.share]


def higher_order(state: State) -> list[Floats]:
    """Return the features of HO-CMP: those of FO-CMP, the variance, and the next treated share squared."""
    return [*first_order(state), state.variance, state.next_share**2]


@dataclass(frozen=True)
class MessagePassing:
    """A causal message passing estimator. It provides no intervals.

    The defaults give HO-CMP, and `MessagePassing(first_order, moments=1)` gives FO-CMP.

    Attributes:
        features: A function from a `State` to a list of feature arrays.
        moments: The number of the outcome's moments in the state.
        regressor: A scikit-learn regressor, or any object with `fit` and `predict`. It is cloned for each
            moment. The default is least squares.
        anchored: Whether to add each period's residual to the predictions, so that the observed treated
            shares reproduce the data.

    Example:
        >>> skewed = MessagePassing(lambda state: [*higher_order(state), state.moments[2]], moments=3)
    """

    features: Callable[[State], Sequence[Floats]] = higher_order
    moments: int = 2
    regressor: Any = None
    anchored: bool = False

    def __post_init__(self) -> None:
        check_minimum(1, moments=self.moments)

    def __call__(self, series: Series) -> Effect:
        observed_moments = np.array([series.compute_moment(order + 1) for order in range(self.moments)])
        if np.isnan(observed_moments).any():
            raise InputError("This method needs a column 'variance' in the summaries.")
        regressors, offsets = self._fit_transition(series, observed_moments)
        predict_path = partial(self._predict_path, series, observed_moments, regressors, offsets)
        all_treated_means, none_treated_means = map(predict_path, series.counterfactual_shares)
        estimates = all_treated_means - none_treated_means
        max_stable_effect = MAX_STABLE_EFFECT_RATIO * np.ptp(series.mean) / series.share.max()
        is_stable = (abs(estimates) <= max_stable_effect).all()
        return Effect.from_estimates(
            estimates,
            path=predict_path,
            diagnostics=() if is_stable else (Caveat.UNSTABLE_DYNAMICS,),
            null_estimate_reason="There is no estimate from the period in which the fitted dynamics diverge.",
        )

    def _fit_transition(self, series: Series, observed_moments: Floats) -> tuple[list[Any], Floats]:
        """Return a fitted regressor for each moment, and offsets for its predictions, (moments, T - 1)."""
        previous_moments = observed_moments[:, :-1]
        next_moments = observed_moments[:, 1:]
        # Sampling noise in the observed shares would hide collinearity, so the check uses their levels.
        level_state = State(previous_moments, series.denoised_shares[:-1], series.denoised_shares[1:])
        _check_identified(self._build_features(level_state), series)
        features = self._build_features(State(previous_moments, series.share[:-1], series.share[1:]))
        regressors = [self._create_regressor() for _ in next_moments]
        for regressor, targets in zip(regressors, next_moments, strict=True):
            regressor.fit(features, targets)
        if not self.anchored:
            return regressors, np.zeros_like(next_moments)
        return regressors, next_moments - [regressor.predict(features) for regressor in regressors]

    def _create_regressor(self) -> Any:
        if self.regressor is None:
            return _LeastSquaresRegressor()
        from sklearn.base import clone  # deferred, because importing scikit-learn is slow

        return clone(self.regressor, safe=False)

    def _build_features(self, state: State) -> Floats:
        try:
            return np.column_stack(self.features(state))
        except IndexError as error:
            raise InputError(
                f"The features use more than the {self.moments} `moments` of the state."
            ) from error

    def _predict_path(
        self, series: Series, observed_moments: Floats, regressors: list[Any], offsets: Floats, shares: Floats
    ) -> Floats:
        """Return the mean outcome under the treated `shares`, shape (T,), with NaN once it diverges."""
        first_treated_period = int(np.argmax(np.r_[shares, 1] > 0))
        initial_period = max(min(series.first_treated_period, first_treated_period) - 1, 0)
        shares = np.r_[series.share[0], shares[1:]]
        moments = observed_moments.copy()
        moments[:, initial_period + 1 :] = np.nan
        for period in range(initial_period, len(series) - 1):
            state = State(moments[:, [period]], shares[[period]], shares[[period + 1]])
            features = self._build_features(state)
            if not (abs(features) < MAX_FEATURE_MAGNITUDE).all():
                break
            predictions = [regressor.predict(features)[0] for regressor in regressors]
            moments[:, period + 1] = predictions + offsets[:, period]
        return moments[0]


class _LeastSquaresRegressor:
    """Least squares with an intercept, solved on standardized features."""

    def fit(self, features: Floats, targets: Floats) -> None:
        self._feature_means = features.mean(axis=0)
        self._target_mean = targets.mean()
        scales = features.std(axis=0)
        standardized = (features - self._feature_means) / scales
        self._slopes = np.linalg.lstsq(standardized, targets - self._target_mean)[0] / scales

    def predict(self, features: Floats) -> Floats:
        return self._target_mean + (features - self._feature_means) @ self._slopes


def _check_identified(features: Floats, series: Series) -> None:
    """Raise IdentificationError unless `features` and an intercept have full column rank."""
    transition_count, feature_count = features.shape
    if transition_count <= feature_count:
        raise IdentificationError(
            f"The model has {feature_count + 1} coefficients, so it needs {feature_count + 2} periods, "
            f"not {transition_count + 1}."
        )
    is_varying = np.ptp(features, axis=0) > CONSTANT_TOLERANCE * abs(features).max(axis=0)
    centred = (features - features.mean(axis=0)) * is_varying
    if np.linalg.matrix_rank(safe_divide(centred, centred.std(axis=0)), rtol=RANK_TOLERANCE) < feature_count:
        share_count = len(np.unique(series.denoised_shares[1:]))
        raise IdentificationError(
            "The schedule cannot identify this model: its features are collinear. A term in the treated "
            "share needs 2 different shares after the first period, and one in its square needs 3. The data "
            f"have {share_count}. Use fewer features, or `method='auto'`."
        )
