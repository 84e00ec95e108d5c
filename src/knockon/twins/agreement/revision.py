"""Excluding possible mediators from a twin that disagrees with its experiment."""

from knockon.data import Experiment
from knockon.errors import InputError
from knockon.twins.agreement.result import Agreement
from knockon.twins.columns.notes import format_columns, format_effect_gap
from knockon.twins.columns.screening import find_influential_columns
from knockon.twins.columns.selection import ColumnSelection

SUSPECT_LEVEL = 0.05  # of one column's balance test


def revise_selection(
    experiment: Experiment, selection: ColumnSelection, agreement: Agreement
) -> ColumnSelection | None:
    """Return the selection to refit the twin with, or None to accept the twin.

    A mediator can pass the balance test and still carry much of the effect. So if a true effect lies outside
    its interval, the suspect columns are excluded: those that the user did not name, and that either nearly
    fail the balance test or influence the effects. If the twin is rejected and no column is suspect, all
    the columns that the user did not name are excluded.

    Raises:
        InputError: If the twin is rejected and the user named all its remaining columns.
    """
    if agreement.passed and not agreement.outside_count:
        return None
    p_values = selection.p_values
    unnamed = list(p_values.index)
    treatment, _ = experiment.get_observations()
    influential = find_influential_columns(experiment, treatment, unnamed)
    if suspects := [name for name in unnamed if p_values[name] < SUSPECT_LEVEL or name in influential]:
        return selection.exclude_columns(suspects, agreement.largest_gap)
    if agreement.passed:
        return None
    if unnamed:
        return selection.exclude_columns(unnamed, agreement.largest_gap)

    sentences = [
        f"The twin does not keep the experiment's effects: {format_effect_gap(agreement.largest_gap)}."
    ]
    if covariates := selection.schema.covariates:
        sentences.append(f"If treatment could have affected one of {format_columns(covariates)}, omit it.")
    sentences.append(
        "Check that `design`, `block` and `group` state how treatment was assigned. `estimate` needs no twin."
    )
    raise InputError(" ".join(sentences))
