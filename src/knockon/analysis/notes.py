"""The text that accompanies the results of `estimate`: notes on single rows, and footnotes."""

from collections.abc import Iterator, Sequence

import numpy as np

from knockon.analysis.contrast_counts import count_contrast_units
from knockon.data import Network
from knockon.estimands import Estimand
from knockon.estimands.estimand import MIN_POSITIVE_PROBABILITY
from knockon.estimators.base import Analysis, Batch, Row
from knockon.estimators.clustering import get_clustering
from knockon.estimators.diagnostics import Diagnostic, get_diagnostics
from knockon.estimators.propensity import EXTREME_PROPENSITY, OverlapDiagnostic
from knockon.estimators.spec import EstimatorSpec
from knockon.estimators.variance import get_variance_method
from knockon.estimators.variance.hac import choose_bandwidth
from knockon.exposures.probabilities.monte_carlo import MonteCarloDistribution
from knockon.numerics.arrays import Bools
from knockon.reporting.result import format_number, format_percent

DIAGNOSTIC_NOTES = {
    Diagnostic.NEGATIVE_HAC: (
        "The network HAC variance was negative or zero, so Leung's overlap kernel replaced it."
    ),
    Diagnostic.NEGATIVE_VARIANCE: (
        "The design-based variance was not positive, so that of independent units replaced it."
    ),
    Diagnostic.NEGATIVE_TEXTBOOK_VARIANCE: (
        "The Aronow-Samii variance is negative, so there is no standard error."
    ),
    Diagnostic.POOLED_VARIANCE: (
        "An exposure's outcomes show no spread, so the pooled variance stands in for theirs."
    ),
    Diagnostic.NO_RESIDUAL_DF: "The covariates use up the degrees of freedom, so there is no standard error.",
    Diagnostic.EXACT_FIT: "aipw has no standard error where an arm has too few units for its covariates.",
    Diagnostic.UNWEIGHTED: (
        "It ignores the unequal probabilities of exposure, so it is biased if they predict the outcome."
    ),
    Diagnostic.EXTRAPOLATED: (
        "The design does not reach this contrast, so the estimate extrapolates a linear response."
    ),
    Diagnostic.INCOMPLETE_BLOCKS: (
        "It compares within blocks, so it omits the blocks that lack an exposure, such as broken pairs."
    ),
    Diagnostic.NOT_CONVERGED: "The propensity model did not converge.",
    Diagnostic.HAC_SUBSTITUTE: (
        "Joint probabilities would take too long, so network HAC stands in for Aronow-Samii."
    ),
    Diagnostic.WEAK_DEPENDENCE_OMITTED: (
        "The variance is conservative: it leaves out the weak dependence between distant units."
    ),
}
# The notes of these diagnostics already say why the row has no standard error.
MISSING_STD_ERROR_DIAGNOSTICS = frozenset(
    {Diagnostic.NEGATIVE_TEXTBOOK_VARIANCE, Diagnostic.NO_RESIDUAL_DF, Diagnostic.EXACT_FIT}
)
UNIDENTIFIED_NOTE = "These data do not identify the contrast in the estimator's model."


def list_row_notes(batch: Batch, estimand: Estimand, spec: EstimatorSpec, row: Row | None) -> list[str]:
    """List why a row of real data lacks an estimate or an interval, or else what qualifies them.

    Args:
        batch: The real data.
        estimand: The row's contrast.
        spec: The row's estimator.
        row: None if the estimator yielded no row for the contrast.
    """
    if row is None or np.isnan(row.estimate[0]):
        return [_explain_missing_estimate(batch, estimand, spec, is_attempted=row is not None)]
    notes = _list_interval_notes(row)
    if estimand.unreached_share and not spec.extrapolates:
        notes.append(
            f"The design cannot compare {format_percent(estimand.unreached_share)} of the units. "
            "The interval allows them an effect as large as the outcome's range."
        )
    return notes


def list_two_stage_row_notes(row: Row) -> list[str]:
    """List the same for the row of a two-stage contrast."""
    if np.isnan(row.estimate[0]):
        return ["An arm has no cluster with the units to compare."]
    return _list_interval_notes(row)


def list_ignored_option_notes(spec: EstimatorSpec, analysis: Analysis) -> list[str]:
    """List the options of `analysis` that change other estimators, but not this one."""
    notes = []
    if analysis.covariates and "covariates" not in spec.options:
        notes.append("Not adjusted for the covariates.")
    if get_variance_method(analysis).is_network_hac and not spec.supports_network_hac:
        notes.append("Its errors are by cluster, not network HAC.")
    return notes


def format_overlap_note(overlap: OverlapDiagnostic) -> str:
    """Warn that many units of an observational contrast have an extreme estimated propensity."""
    return (
        f"For {overlap.extreme_share:.0%} of its units, one arm has a probability under "
        f"{EXTREME_PROPENSITY}. Every estimator extrapolates there, and its interval may be unreliable. "
        "See `population`."
    )


def _list_interval_notes(row: Row) -> list[str]:
    diagnostics = get_diagnostics(row)
    notes = [DIAGNOSTIC_NOTES[diagnostic] for diagnostic in diagnostics]
    if np.isnan(row.std_error[0]) and MISSING_STD_ERROR_DIAGNOSTICS.isdisjoint(diagnostics):
        notes.append("The units or clusters compared are too few, or too alike, for a standard error.")
    return notes


def _explain_missing_estimate(
    batch: Batch, estimand: Estimand, spec: EstimatorSpec, is_attempted: bool
) -> str:
    if estimand.null_reason:
        return estimand.null_reason
    if is_attempted and spec.extrapolates and not estimand.is_within_arm:
        return UNIDENTIFIED_NOTE
    if not len(estimand.units):
        return (
            _explain_unreached_policy(estimand) if estimand.unreached_share else _explain_no_units(estimand)
        )
    if estimand.is_within_arm and batch.cluster_arms is None:
        return "The treated counts do not show each cluster's arm, within which to compare. Give `arm`."
    is_arm_observed = batch.view(estimand).arms[0].any(axis=1)
    if not is_arm_observed.all():
        return f"No unit has the exposure {estimand.labels[is_arm_observed.argmin()]!r}."
    if not is_attempted:
        return "The estimator does not answer this contrast, or this exposure mapping."
    return UNIDENTIFIED_NOTE


def _explain_unreached_policy(estimand: Estimand) -> str:
    mapping = estimand.exposures.mapping
    problem = (
        f"The design does not reach this contrast: {format_percent(estimand.unreached_share)} of the units "
        f"have a probability under {estimand.trimming_threshold:.2g} of being"
    )
    if not mapping.is_all_or_none:
        return f"{problem} exposed as if all were treated, or as if none were."
    peers = "their whole group" if mapping.depends_on_groups else "all their neighbours"
    return f"{problem} treated with {peers}, or untreated with them. A stated `exposure` would assume more."


def _explain_no_units(estimand: Estimand) -> str:
    problem = f"No unit can reach {_describe_arms(estimand)}"
    is_trimmed = estimand.trimming_threshold and estimand.min_arm_probabilities[estimand.scope].any()
    if is_trimmed:
        return f"{problem} with probability {estimand.trimming_threshold:.2g}. See `min_probability`."
    return f"{problem}."


def _describe_arms(estimand: Estimand) -> str:
    return {1: "that exposure", 2: "both exposures"}.get(len(estimand.signs), "all its exposures")


def format_population_note(batch: Batch, estimand: Estimand) -> str:
    """Describe which units an estimable contrast compares, and which it trims."""
    counts = batch.once(count_contrast_units, estimand)
    population = f"{estimand.name}: {len(estimand.units):,} units"
    if estimand.overlap:
        population += ", weighted by overlap"
    clauses = [population]

    is_weighted = batch.analysis.lottery.has_known_probabilities
    if (estimand.signs > 0).any():
        clauses.append(
            _format_side(
                "exposed", counts.exposed, counts.effective_exposed, counts.exposed_mean, is_weighted
            )
        )
    if (estimand.signs < 0).any():
        clauses.append(
            _format_side(
                "controls", counts.controls, counts.effective_controls, counts.control_mean, is_weighted
            )
        )
    note = "; ".join([*clauses, *_iter_exclusion_clauses(estimand)])

    if len(estimand.population) > len(estimand.units):
        note += f", so the effect on all {len(estimand.population):,} is extrapolated"
    if counts.monte_carlo_error:
        note += f"; Monte Carlo error {format_number(counts.monte_carlo_error, 2)}"
    arm_sizes = batch.view(estimand).arms[0].sum(axis=1)
    if arm_sizes.min() <= 1:
        note += ". An exposure has too few units for a comparison of means"
    return f"{note}."


def _format_side(label: str, unit_count: int, effective_count: float, mean: float, is_weighted: bool) -> str:
    clause = f"{unit_count:,} {label}"
    if unit_count and is_weighted:
        clause += f" (effectively {effective_count:,.0f}, mean {format_number(mean)})"
    return clause


def _iter_exclusion_clauses(estimand: Estimand) -> Iterator[str]:
    possible_count = np.count_nonzero(estimand.min_arm_probabilities[estimand.is_candidate])
    if impossible_count := estimand.scope.sum() - possible_count:
        yield f"{impossible_count:,} more can never reach {_describe_arms(estimand)}"
    if trimmed_count := possible_count - len(estimand.units):
        threshold = estimand.trimming_threshold or MIN_POSITIVE_PROBABILITY
        yield f"{trimmed_count:,} more have a probability under {threshold:.2g} of one of them"


def format_two_stage_note(analysis: Analysis, estimator_name: str) -> str:
    """State the assumption of the two-stage contrasts, and the clusters that they omit."""
    contrasts = [contrast for contrast in analysis.two_stage_contrasts if not contrast.population.subgroup]
    clusters = contrasts[0].population.lottery.clusters
    ties = analysis.network.undirected_adjacency.tocoo()
    note = f"{estimator_name} counts each cluster once, and assumes that clusters do not affect one another"
    if crossing_tie_count := np.sum(clusters[ties.row] != clusters[ties.col]) // 2:
        note += f", although {crossing_tie_count:,} ties join them"
    note += "."

    max_unit_count = max(contrast.unit_count for contrast in contrasts)
    omissions = [
        f"{contrast.name} ({max_unit_count - contrast.unit_count:,} units)"
        for contrast in contrasts
        if contrast.unit_count < max_unit_count
    ]
    if omissions:
        note += f" Clusters too small to have the units compared are left out of {', '.join(omissions)}."
    return note


def describe_exposure(analysis: Analysis) -> str:
    """Describe the exposure mappings, and the source of their probabilities."""
    mappings = dict.fromkeys(
        [analysis.mapping, *(estimand.exposures.mapping for estimand in analysis.estimands)]
    )
    sentences = [
        mapping.describe() for mapping in mappings if not mapping.is_own_treatment or len(mappings) == 1
    ]
    return ". ".join([*sentences, _describe_probabilities(analysis)])


def _describe_probabilities(analysis: Analysis) -> str:
    if not analysis.lottery.has_known_probabilities:
        return "Probabilities are estimated from the covariates"
    for estimand in analysis.estimands:
        exposures = estimand.exposures
        if isinstance(exposures, MonteCarloDistribution):
            max_variance = np.max(exposures.probabilities * (1 - exposures.probabilities))
            max_error = np.sqrt(max_variance / exposures.draw_count)
            draw_count = exposures.draw_count
            return f"Probabilities come from {draw_count:,} draws (Monte Carlo error up to {max_error:.2g})"
    return "Probabilities are exact"


def describe_imputation(network: Network, covariates: Sequence[str], included: Bools) -> Iterator[str]:
    """Yield a note for each of the `covariates` that is missing for some of the `included` units."""
    for name in covariates:
        if missing_count := int(network.units[name].isna().to_numpy()[included].sum()):
            yield f"Covariate {name!r} is missing for {missing_count:,} units, which get an indicator."


def list_variance_notes(analysis: Analysis) -> list[str]:
    """List the kinds of dependence that the standard errors allow for."""
    method = get_variance_method(analysis)
    clusterings = {
        estimand.name: get_clustering(analysis, estimand)
        for estimand in analysis.estimable
        if not estimand.subgroup
    }
    notes = []
    if method.is_network_hac:
        note = f"Errors are network HAC, over up to {analysis.once(choose_bandwidth)} ties"
        if any(clustering.clusters is not None for clustering in clusterings.values()):
            note += " and within clusters"
        notes.append(f"{note}.")
    elif method.is_guarded:
        if analysis.clusters is not None:
            notes.append("Errors allow for dependence within clusters.")
        blocked_contrasts = [
            name
            for name, clustering in clusterings.items()
            if clustering.strata and len(clustering.strata.counts) > 1
        ]
        if blocked_contrasts:
            notes.append(f"Errors of {', '.join(blocked_contrasts)} allow for the blocks.")
    return notes
