"""The text of a roll-out's notes: diagnostics, extrapolation warnings and the reasons for null values."""

from collections.abc import Iterator, Sequence

import pandas as pd

from knockon.data.panel import Series
from knockon.estimators.base import Row
from knockon.reporting.result import format_estimate, format_number, format_p_value
from knockon.rollouts.base import Effect
from knockon.rollouts.diagnostics import (
    Caveat,
    Diagnostic,
    NetworkAccepted,
    NetworkFitFailure,
    NetworkMisfit,
    NetworkRejection,
    NetworkSizeUnsupported,
    PreTrendTest,
    TimeAdjustment,
    TrendAttribution,
)

# If no period reaches this treated share, the notes warn that treating every unit is an extrapolation.
MIN_FULL_ROLLOUT_SHARE = 0.95

SHARES_CHECKED_NOTE = "The treated shares agree with `shares`, by which only horvitz-thompson weights."
EDGE_WEIGHTS_IGNORED_NOTE = "The ties' weights are not used: every tie counts once."

CAVEAT_NOTES = {
    Caveat.IGNORES_SPILLOVERS: (
        "It compares treated with untreated units, and so omits the spillovers that both receive."
    ),
    Caveat.EFFECT_ON_TREATED: "Each period's effect is on the units treated by then.",
    Caveat.USES_OBSERVED_SHARES: (
        "Without `shares` the observed treated shares are used, which gives the difference in means."
    ),
    Caveat.UNSTABLE_DYNAMICS: (
        "The fitted dynamics are unstable, so this estimate diverges. Use `method='auto'`."
    ),
    Caveat.NO_DIRECT_EFFECT: (
        "No direct effect is identified, so the whole estimate depends on the time series."
    ),
    Caveat.BETWEEN_UNIT_COMPARISON: (
        "The direct effect compares units with one another only, which needs random assignment."
    ),
    Caveat.POSSIBLE_TREND_CONFOUNDING: (
        "With no clear direct effect, the total could also be a trend that coincides with the roll-out."
    ),
}

NETWORK_FIT_FAILURE_REASONS = {
    NetworkFitFailure.MISSING_OUTCOMES: "some units lack an outcome in some periods",
    NetworkFitFailure.NO_PERIOD_WITH_BOTH_ARMS: "no period has both treated and untreated units",
    NetworkFitFailure.UNSTABLE_DYNAMICS: "the dynamics fitted on it are unstable",
}

type RowMasks = dict[str, pd.Series]


def format_diagnostic(diagnostic: Diagnostic) -> str:
    """Return the note for one diagnostic record."""
    match diagnostic:
        case Caveat():
            return CAVEAT_NOTES[diagnostic]
        case PreTrendTest(lead_count, p_value):
            return (
                f"Pre-trends: a joint test of {lead_count} earlier periods has a p-value of "
                f"{format_p_value(p_value)}."
            )
        case TimeAdjustment(season):
            if season:
                return f"It allows for a trend and a cycle of {season} periods."
            return "It allows for a trend."
        case TrendAttribution(unadjusted_slope):
            return (
                "The mean moved with the treated share, but so smoothly that most of it is attributed to a "
                "trend. If you know that there was none, the effect is nearer "
                f"{format_number(unadjusted_slope)}."
            )
        case NetworkAccepted(misfit):
            return (
                f"The network was used: the mean path that it implies is within {misfit:.1%} of the data's. "
                "Its model has an effect for each period, in place of a trend and a season."
            )
        case _:
            return f"The network was not used: {_format_rejection_reason(diagnostic)}."


def _format_rejection_reason(rejection: NetworkRejection) -> str:
    match rejection:
        case NetworkFitFailure():
            return NETWORK_FIT_FAILURE_REASONS[rejection]
        case NetworkSizeUnsupported(min_period_count, min_unit_count, max_row_count):
            return (
                f"it requires at least {min_period_count} periods and {min_unit_count} units, and at most "
                f"{max_row_count:,} rows"
            )
        case NetworkMisfit(misfit, max_misfit):
            return (
                f"the mean path that it implies has an error of {misfit:.0%}, and {max_misfit:.0%} is allowed"
            )


def format_method_notes(effect: Effect) -> list[str]:
    """Return the notes that apply to every row of `effect`."""
    return [*map(format_diagnostic, effect.diagnostics), *effect.notes]


def format_effect_summary(effect: Effect) -> Iterator[str]:
    """Yield sentences that state the direct effect, and compare it with a model-based total effect."""
    if effect.direct is None:
        return
    direct_estimate = _format_last_estimate(effect.direct)
    yield f"Comparing units gives a direct effect of {direct_estimate}, over the treated periods."
    if effect.control is not None:
        total_estimate = _format_last_estimate(effect.total)
        yield f"The total effect at the end is {total_estimate}; what it adds depends on a model."


def _format_last_estimate(row: Row) -> str:
    estimate, low, high = (
        format_estimate(values[-1], row.std_error[-1])
        for values in (row.estimate, row.conf_low, row.conf_high)
    )
    return f"{estimate} ({low} to {high})"


def format_extrapolation_notes(series: Series) -> Iterator[str]:
    """Yield a warning for each of the treated shares 100% and 0% that `series` does not reach."""
    max_share = series.share.max()
    if max_share < MIN_FULL_ROLLOUT_SHARE:
        yield (
            f"At most {max_share:.0%} of the units were treated. What happens from there to 100% is "
            "untested: the estimates extrapolate the observed pattern, and would miss a threshold in that "
            "range."
        )
    min_share = series.share.min()
    if min_share > 0:
        yield f"No period had fewer than {min_share:.0%} treated, so having nobody treated is untested."


def explain_null_estimates(rows: pd.DataFrame, effect: Effect) -> RowMasks:
    """Map each reason for a null total effect or interval to a mask of the `rows` that it applies to."""
    lacks_interval = rows[["std_error", "conf_low", "conf_high"]].isna().any(axis=1)
    return {
        effect.null_estimate_reason: rows.estimate.isna(),
        effect.null_interval_reason: rows.estimate.notna() & lacks_interval,
    }


def explain_other_nulls(rows: pd.DataFrame, effect: Effect) -> RowMasks:
    """Map each reason for a null p-value, counterfactual mean, lift or direct effect to a mask of `rows`."""
    has_estimate = rows.estimate.notna()
    has_means = rows[["all_treated", "none_treated"]].notna().all(axis=1)
    lacks_lift_interval = rows.lift_low.isna() | rows.lift_high.isna()
    null_means_reason = (
        "The model of the mean outcome diverges, so a counterfactual mean and the lift are null."
        if effect.path
        else "The method has no model of the mean outcome, so the counterfactual means and the lift are null."
    )
    return {
        "There is no p-value where the standard error is zero, as before anyone is treated.": (
            rows.std_error.notna() & rows.p_value.isna()
        ),
        null_means_reason: ~has_means,
        "The lift needs positive observed and untreated means.": has_estimate & has_means & rows.lift.isna(),
        "The lift's interval needs one for the effect, and a positive one for the untreated mean.": (
            rows.lift.notna() & lacks_lift_interval
        ),
        "The method identifies no separate direct effect here.": rows.direct.isna(),
        "The direct effect has too few units for an interval.": rows.direct.notna() & rows.direct_low.isna(),
    }


def format_row_notes(rows: pd.DataFrame, effect: Effect, data_notes: Sequence[str]) -> list[str | None]:
    """Return each row's `note`: the reasons for its nulls, the method's notes and `data_notes`, or None."""
    masks = pd.DataFrame(explain_null_estimates(rows, effect) | explain_other_nulls(rows, effect))
    shared_notes = [*format_method_notes(effect), *data_notes]
    return [" ".join([*masks.columns[applies], *shared_notes]) or None for applies in masks.to_numpy()]


def format_method_footnote(rows: pd.DataFrame, effect: Effect) -> str:
    """Return what the summary says about one method's `rows`, which may be empty."""
    null_reasons = [reason for reason, mask in explain_null_estimates(rows, effect).items() if mask.any()]
    return " ".join([*format_effect_summary(effect), *format_method_notes(effect), *null_reasons])
