"""The sentences of comparisons, plans and rivals, formatted from the records that the simulation returns."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from knockon.reporting.result import format_number
from knockon.simulation.aggregation import ScenarioResult
from knockon.simulation.policy import DEFAULT_POLICY, SelectionPolicy
from knockon.simulation.replication import EstimatorError
from knockon.simulation.selection import (
    AgreementCount,
    EstimatorSelection,
    EstimatorSummary,
    GridEvidence,
    RejectionReason,
)
from knockon.studies.rankings import RankingReversal
from knockon.worlds import Dynamics, World


def join_words(words: Sequence[str]) -> str:
    """Join `words` as an English list: "a, b and c"."""
    if len(words) <= 1:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def format_estimator_labels(rows: pd.DataFrame, prefixes: pd.Series | None = None) -> pd.Series:
    """Return the estimators' names, with "?" after noisy rows. By default "!" prefixes invalid rows."""
    if prefixes is None:
        prefixes = rows.valid.map({True: "", False: "! "})
    return prefixes + rows.estimator.fillna("-") + rows.noisy.map({True: " ?", False: ""})


def format_recommendation(selections: Sequence[EstimatorSelection]) -> str:
    """Return one sentence that names the estimator to use for each contrast."""
    contrasts_by_estimator = defaultdict[str | None, list[str]](list)
    varying_contrasts = []
    invalid_contrasts = []
    for selection in selections:
        if not selection.is_valid:
            invalid_contrasts.append(selection.contrast)
        elif selection.depends_on_scenario:
            varying_contrasts.append(selection.contrast)
        else:
            contrasts_by_estimator[selection.estimator].append(selection.contrast)

    clauses = [f"{name} for {join_words(contrasts)}" for name, contrasts in contrasts_by_estimator.items()]
    if clauses:
        clauses[0] = f"use {clauses[0]}"
    if varying_contrasts:
        clauses.append(f"the choice for {join_words(varying_contrasts)} depends on the scenario")
    if invalid_contrasts:
        clauses.append(f"no estimator gives reliable intervals for {join_words(invalid_contrasts)}")
    sentence = "; ".join(clauses)
    return f"{sentence[:1].upper()}{sentence[1:]}."


def format_stability(selections: Sequence[EstimatorSelection]) -> str:
    """Say on how many refits and scenarios the valid selections hold, and which are tied or noisy."""
    return " ".join(_iter_stability_sentences([selection for selection in selections if selection.is_valid]))


def _iter_stability_sentences(selections: Sequence[EstimatorSelection]) -> Iterator[str]:
    refit_agreements = {selection.contrast: selection.refit_agreement for selection in selections}
    yield from _iter_agreement_sentences(refit_agreements, "on {} refitted twins")
    scenario_agreements = {selection.contrast: selection.scenario_agreement for selection in selections}
    yield from _iter_agreement_sentences(scenario_agreements, "in {} scenarios")

    inconclusive_phrases = [
        f"{selection.inconclusive_scenario_count} more for {selection.contrast}"
        for selection in selections
        if selection.inconclusive_scenario_count
    ]
    if inconclusive_phrases:
        yield f"Its coverage is inconclusive in {join_words(inconclusive_phrases)}."
    if selections and all(selection.is_stable is None for selection in selections):
        yield "The choice was evaluated on no refitted twin and in no other scenario."
    if tied_contrasts := [selection.contrast for selection in selections if selection.tied_estimators]:
        yield f"It is a tie for {join_words(tied_contrasts)}."
    if noisy_contrasts := [selection.contrast for selection in selections if selection.is_noisy]:
        yield f"The results for {join_words(noisy_contrasts)} are too noisy to judge; increase `reps`."


def _iter_agreement_sentences(agreements: Mapping[str, AgreementCount], template: str) -> Iterator[str]:
    """Yield at most one sentence, which names the contrasts only if their `agreements` differ."""
    contrasts_by_agreement = defaultdict[AgreementCount, list[str]](list)
    for contrast, agreement in agreements.items():
        contrasts_by_agreement[agreement].append(contrast)
    phrases = []
    for agreement, contrasts in contrasts_by_agreement.items():
        if not agreement.total_count:
            continue
        phrase = template.format(_format_fraction(agreement.acceptable_count, agreement.total_count))
        if len(contrasts_by_agreement) > 1:
            phrase += f" for {join_words(contrasts)}"
        phrases.append(phrase)
    if phrases:
        yield f"The choice holds {'; '.join(phrases)}."


def _format_fraction(count: int, total_count: int) -> str:
    return f"all {total_count}" if count == total_count else f"{count} of {total_count}"


def format_selection_reason(selection: EstimatorSelection, policy: SelectionPolicy = DEFAULT_POLICY) -> str:
    """Explain why `policy` selected this estimator, and why it rejected any with a lower RMSE."""
    evidence = selection.evidence
    if evidence is None:
        return "No estimator could be computed under this design."
    if isinstance(evidence, GridEvidence):
        return _format_grid_reason(selection, evidence)
    selected = evidence.selected
    if not selection.is_valid:
        return (
            f"No estimator covers the truth in {policy.min_coverage:.0%} of runs while failing in under "
            f"{policy.max_failure_rate:.0%}. {selected.estimator} comes closest: it covers "
            f"{selected.coverage:.1%} and fails in {selected.failure_rate:.1%}."
        )
    certainty = "clearly" if selected.is_significantly_valid else "probably"
    sentences = [
        f"{selected.estimator} has an RMSE of {format_number(selected.rmse)}, and its intervals cover "
        f"{selected.coverage:.1%}, which is {certainty} at least {policy.min_coverage:.0%}."
    ]
    if selection.tied_estimators:
        sentences.append(f"It is tied with {join_words(selection.tied_estimators)}.")
    for rejected, reason in evidence.rejected:
        sentences.append(f"{rejected.estimator} has a lower RMSE but {_format_rejection(rejected, reason)}.")
    return " ".join(sentences)


def _format_rejection(rejected: EstimatorSummary, reason: RejectionReason) -> str:
    match reason:
        case RejectionReason.TOO_MANY_FAILURES:
            return f"fails in {rejected.failure_rate:.1%} of runs"
        case RejectionReason.UNSTABLE_ON_REFITS:
            agreement = rejected.refit_agreement
            return f"holds on only {agreement.acceptable_count} of {agreement.total_count} refitted twins"
        case RejectionReason.WIDER_INTERVALS:
            return "wider intervals"
        case RejectionReason.LOW_COVERAGE:
            return f"covers only {rejected.coverage:.1%} (Monte Carlo error {rejected.coverage_error:.1%})"


def _format_grid_reason(selection: EstimatorSelection, evidence: GridEvidence) -> str:
    valid_fraction = _format_fraction(evidence.valid_count, evidence.scenario_count)
    selected_fraction = _format_fraction(evidence.selected_or_tied_count, evidence.scenario_count)
    sentences = [
        f"{selection.estimator} is valid in {valid_fraction} scenarios, and recommended or tied in "
        f"{selected_fraction}."
    ]
    if selection.tied_estimators:
        sentences.append(f"Overall it is tied with {join_words(selection.tied_estimators)}.")
    if evidence.no_valid_estimator_count:
        sentences.append(f"In {evidence.no_valid_estimator_count}, no estimator is valid.")
    return " ".join(sentences)


def format_simulation_notes(results: Sequence[ScenarioResult], estimator: str | None = None) -> list[str]:
    """Return one exception per estimator that raised, followed by the distinct notes of `results`.

    Args:
        results: The results of one or more scenarios.
        estimator: If given, the exceptions of all other estimators are left out.
    """
    errors = {name: error for result in results for name, error in result.errors.items()}
    notes = [_format_error(name, error) for name, error in errors.items() if estimator in (None, name)]
    for result in results:
        notes.extend(result.notes)
        for name, contrasts in result.omitted_contrasts.items():
            notes.append(f"{name} is left out of {join_words(contrasts)}, for which it gave no estimate.")
    return list(dict.fromkeys(notes))


def _format_error(estimator: str, error: EstimatorError) -> str:
    if error.type_name is None:
        return f"{estimator} raised an error. {error.message}"
    return f"{estimator} raised {error.type_name}: {error.message}"


def format_comparison_setting(
    results: Sequence[ScenarioResult],
    worlds: Sequence[World | Dynamics],
    replication_count: int,
    population_count: int,
    label_columns: Sequence[str],
) -> str:
    """Describe what all scenarios have in common. They differ in the `label_columns`."""
    first_scenario = results[0].scenario
    if "design" in label_columns or "p" in label_columns:
        subject = f"each of {len(results):,} scenarios"
    elif len(results) > 1:
        subject = f"{first_scenario.setup.design}, in each of {len(results):,} scenarios,"
    else:
        subject = str(first_scenario.setup.design)
    unit_counts = [result.mean_unit_count for result in results]
    unit_range = " to ".join(dict.fromkeys([f"{min(unit_counts):,.0f}", f"{max(unit_counts):,.0f}"]))
    if len(worlds) == 1:
        sources = worlds[0].describe()
    else:
        sources = "; ".join(f"({number}) {world.describe()}" for number, world in enumerate(worlds, 1))

    sentences = [
        f"{replication_count:,} replications of {subject} on {min(population_count, replication_count)} "
        f"populations of about {unit_range} units, from {sources}."
    ]
    labels = first_scenario.labels
    if "effect_scale" not in label_columns and labels["effect_scale"] != 1:
        sentences.append(f"Effects are scaled by {labels['effect_scale']:g}.")
    if "missing_ties" not in label_columns and labels["missing_ties"]:
        sentences.append(_format_missing_ties(labels["missing_ties"]))
    return " ".join(sentences)


def format_plan_setting(world: World | Dynamics, replication_count: int, missing_ties: float) -> str:
    """Describe what a plan simulated."""
    setting = f"{replication_count:,} replications of each design, on {world.describe()}."
    return f"{setting} {_format_missing_ties(missing_ties)}" if missing_ties else setting


def _format_missing_ties(share: float) -> str:
    return f"The analyst misses {share:.0%} of the ties."


def format_plan_recommendation(rows: pd.DataFrame, best_index: int | None, target_power: float) -> str:
    """Describe the row of a `Plan` at `best_index`, which is None if no row is valid."""
    if best_index is None:
        return "No design tried gives valid intervals for the global effect."
    best = rows.loc[best_index]
    groups = f" in {best.groups:,.0f} groups" if pd.notna(best.groups) else ""
    description = (
        f"{best.design} with {best.p:.0%} treated and {best.units:,} units{groups}, analysed by "
        f"{best.estimator}: its power is {best.power:.0%} for a global effect of "
        f"{format_number(best.truth)}, and its RMSE {format_number(best.rmse)}"
    )
    if not best.recommended:
        sentences = [f"No valid design tried reaches {target_power:.0%} power. The nearest is {description}."]
        # The detectable effect is inversely proportional to the square root of the number of units.
        required_unit_count = best.units * (best.detectable / best.truth) ** 2 if best.truth else np.nan
        if np.isfinite(required_unit_count):
            rounded_count = float(f"{required_unit_count:.2g}")
            sentences.append(f"It would need roughly {rounded_count:,.0f} units.")
        return " ".join(sentences)

    sentences = [f"The smallest design that reaches {target_power:.0%} power is {description}."]
    same_size_count = (rows.valid & (rows.units == best.units) & (rows.power >= target_power)).sum()
    if same_size_count > 1:
        sentences.append(f"Of the {same_size_count} of that size that reach it, it has the least RMSE.")
    if best.units == rows.units.min() < rows.units.max():
        sentences.append("It is the smallest size tried.")
    return " ".join(sentences)


def format_ranking_note(table_name: str, contrast: str, reversal: RankingReversal | None) -> str:
    """Say whether the ranking of the estimators for `contrast` depends on the generator."""
    if reversal is None:
        return f"In {table_name}, no generator clearly reverses another's ranking for {contrast}."
    return (
        f"In {table_name}, the ranking for {contrast} changes: {reversal.win.winner} beats "
        f"{reversal.win.loser} under {reversal.generator}, and loses under {reversal.reversing_generator}."
    )
