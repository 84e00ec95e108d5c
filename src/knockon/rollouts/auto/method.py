"""The default method: the direct effect from randomization, and the spillover from a model average."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from knockon.data import Network
from knockon.data.panel import Series
from knockon.errors import InputError, check_minimum
from knockon.estimators.base import CONFIDENCE_LEVEL, Row
from knockon.numerics.arrays import Floats, safe_divide
from knockon.rollouts.auto.direct_effect import DirectEffect, UnitLevelFit, fit_unit_level
from knockon.rollouts.auto.network_dynamics import FOLD_COUNT, NetworkFit, fit_network_dynamics
from knockon.rollouts.auto.posterior import Posterior
from knockon.rollouts.auto.season import detect_season
from knockon.rollouts.base import Effect, IdentificationError
from knockon.rollouts.diagnostics import Caveat, Diagnostic, NetworkAccepted, TimeAdjustment, TrendAttribution

MIN_PERIOD_COUNT = 5
# The diagnostics count a difference as clear if it exceeds this many standard errors.
MIN_CLEAR_Z_SCORE = 2
# The mean outcome follows the treated share if a regression on the share has an R squared above this.
MIN_SHARE_R_SQUARED = 0.7


@dataclass(frozen=True)
class Auto:
    """A Bayesian average over models of the mean outcome, or unit-level dynamics on a network.

    Attributes:
        season: The length of a cycle in periods, or 0 for none. By default it is detected in the data.
        network: The network of the panel's units, in the same order. It is used if it passes a check.
    """

    season: int | None = None
    network: Network | None = None

    def __call__(self, series: Series) -> Effect:
        self._check_inputs(series)
        unit_fit = fit_unit_level(series)
        if not np.ptp(unit_fit.adjusted_means) and unit_fit.direct_effect is None:
            raise IdentificationError(
                f"The mean of {series.name!r} never varies, so there is no effect to estimate."
            )
        if self.network is None:
            return self._estimate_by_model_average(series, unit_fit)
        network_fit = fit_network_dynamics(series, self.network)
        if isinstance(network_fit, NetworkFit):
            return _estimate_on_network(series, unit_fit, network_fit)
        effect = self._estimate_by_model_average(series, unit_fit)
        return replace(effect, diagnostics=(*effect.diagnostics, network_fit))

    def _check_inputs(self, series: Series) -> None:
        check_minimum(0, season=self.season)
        if self.season == 1:
            raise InputError("`season` must be a cycle of at least 2 periods, or 0 for none; got 1.")
        if len(series) < MIN_PERIOD_COUNT:
            raise InputError(
                f"The method auto needs {MIN_PERIOD_COUNT} periods, and the data have {len(series)}."
            )
        if not np.ptp(series.denoised_shares):
            raise IdentificationError(
                "The treated share never varies, so the data do not identify spillovers. The method "
                "difference-in-means gives the direct effect."
            )

    def _estimate_by_model_average(self, series: Series, unit_fit: UnitLevelFit) -> Effect:
        season = self.season
        if season is None:
            season = detect_season(unit_fit.adjusted_means, series.share)
        posterior = Posterior(series, unit_fit, season)
        all_treated_shares, none_treated_shares = series.counterfactual_shares
        total = posterior.estimate_contrast(all_treated_shares, none_treated_shares)
        total.p_value[: series.first_treated_period] = np.nan
        realized = posterior.estimate_contrast(series.share, none_treated_shares)
        return Effect(
            total,
            path=partial(_predict_posterior_path, series, posterior),
            control=series.mean - np.array([realized.conf_high, realized.conf_low]),
            direct=_build_direct_row(unit_fit.direct_effect),
            diagnostics=(
                TimeAdjustment(season),
                *_diagnose_direct_effect(unit_fit),
                *_diagnose_trend(series, unit_fit, total),
            ),
        )


def _estimate_on_network(series: Series, unit_fit: UnitLevelFit, network_fit: NetworkFit) -> Effect:
    all_treated_shares, _ = series.counterfactual_shares
    estimates, variances = network_fit.estimate_effect(all_treated_shares)
    realized_effects, realized_variances = network_fit.estimate_effect(series.share)
    control = Row.of("control", series.mean - realized_effects, realized_variances)
    diagnostics: list[Diagnostic] = [NetworkAccepted(network_fit.misfit)]
    if unit_fit.direct_effect:
        diagnostics += _diagnose_direct_effect(unit_fit)
    return Effect.from_estimates(
        estimates,
        variances,
        df=FOLD_COUNT - 1,
        path=partial(_predict_network_path, control.estimate, network_fit),
        control=np.array([control.conf_low, control.conf_high]),
        direct=_build_direct_row(unit_fit.direct_effect),
        diagnostics=tuple(diagnostics),
    )


def _predict_posterior_path(series: Series, posterior: Posterior, shares: Floats) -> Floats:
    return series.mean + posterior.estimate_mean_difference(shares, series.share)


def _predict_network_path(none_treated_means: Floats, network_fit: NetworkFit, shares: Floats) -> Floats:
    effects, _ = network_fit.estimate_effect(shares)
    return none_treated_means + effects


def _build_direct_row(direct: DirectEffect | None) -> Row | None:
    if direct is None:
        return None
    return Row.of("direct", np.array([direct.estimate]), np.array([direct.variance]), direct.df)


def _diagnose_direct_effect(unit_fit: UnitLevelFit) -> Iterator[Diagnostic]:
    if unit_fit.direct_effect is None:
        yield Caveat.NO_DIRECT_EFFECT
    elif not unit_fit.has_unit_effects:
        yield Caveat.BETWEEN_UNIT_COMPARISON


def _diagnose_trend(series: Series, unit_fit: UnitLevelFit, total: Row) -> Iterator[Diagnostic]:
    """Yield warnings that a trend may have been mistaken for a spillover, or a spillover for a trend."""
    direct = unit_fit.direct_effect
    is_total_significant = total.p_value[-1] < 1 - CONFIDENCE_LEVEL
    if direct and is_total_significant and direct.estimate**2 < MIN_CLEAR_Z_SCORE**2 * direct.variance:
        yield Caveat.POSSIBLE_TREND_CONFOUNDING

    centred_shares = series.share - series.share.mean()
    centred_means = unit_fit.adjusted_means - unit_fit.adjusted_means.mean()
    cross_product = centred_shares @ centred_means
    slope = float(safe_divide(cross_product, centred_shares @ centred_shares))
    follows_share = slope * cross_product > MIN_SHARE_R_SQUARED * (centred_means @ centred_means)
    estimate = total.estimate[-1]
    differs_clearly = abs(slope - estimate) > MIN_CLEAR_Z_SCORE * total.std_error[-1]
    if follows_share and abs(slope) > abs(estimate) and differs_clearly:
        yield TrendAttribution(slope)
