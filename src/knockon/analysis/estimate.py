"""Estimation of the effects in a real experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from knockon.analysis.attrition import (
    Attrition,
    describe_missing_outcomes,
    make_missingness_batch,
    tabulate_attrition,
)
from knockon.analysis.design_check.check import DesignCheck, check_design
from knockon.analysis.estimate_rows import (
    EstimateRecord,
    apply_attrition_bounds,
    build_exposure_records,
    build_two_stage_records,
    summarize_notes,
    tabulate_records,
)
from knockon.analysis.notes import (
    describe_exposure,
    describe_imputation,
    format_overlap_note,
    format_population_note,
    format_two_stage_note,
    list_ignored_option_notes,
    list_variance_notes,
)
from knockon.data import Experiment
from knockon.designs import Design, Lottery, Observational
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.errors import InputError
from knockon.estimands.population import list_baseline_columns
from knockon.estimators.applicability import check_options_apply
from knockon.estimators.base import Analysis, Batch, Estimator, Options
from knockon.estimators.propensity import find_poor_overlap
from knockon.estimators.registry import EstimatorChoice, choose_estimators, filter_by_family
from knockon.estimators.spec import EstimandFamily
from knockon.reporting.result import StoredResult, format_estimate, format_p_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(StoredResult):
    """One row per contrast and estimator, with 95% intervals.

    A row's `note` says why it has no estimate, or what qualifies the estimate.

    Attributes:
        data, design, exposure: Descriptions of what was analysed.
        meanings: A description of each contrast, by name.
        design_check: The tests of the data against the design.
        attrition: The missing outcomes in each contrast's exposures.
        notes: The units in each contrast, and what could not be estimated.
    """

    data: str
    design: str
    exposure: str
    meanings: dict[str, str]
    design_check: DesignCheck
    attrition: Attrition
    notes: tuple[str, ...]

    def format_cells(self) -> pd.DataFrame:
        rows = self._rows
        formatted_columns = {
            name: list(map(format_estimate, rows[name], rows.std_error, strict=True))
            for name in ("estimate", "std_error", "conf_low", "conf_high")
        }
        return rows[["contrast", "estimator"]].assign(
            **formatted_columns, p_value=rows.p_value.map(format_p_value)
        )

    def format_heading(self) -> Sequence[str]:
        return f"Data: {self.data}.", f"Design: {self.design}.", f"Exposure: {self.exposure}."

    def format_footnotes(self) -> Sequence[str]:
        return self.notes

    def plot(self, highlight: pd.Series | None = None) -> "Figure":
        """Plot each estimate with its interval, in one panel per contrast.

        Args:
            highlight: A mask of the rows to emphasize.
        """
        from knockon.reporting.plots import IntervalMeasure, plot_intervals

        rows = self._rows
        column = IntervalMeasure("estimate", rows.estimate, rows.conf_low, rows.conf_high, 0)
        return plot_intervals(rows, [column], highlight)


def estimate(
    experiment: Experiment,
    design: Design,
    *,
    estimators: EstimatorChoice = None,
    check: bool = True,
    **options: Unpack[Options],
) -> Estimates:
    """Estimate direct and spillover effects from one network experiment.

    Args:
        experiment: The data, from `read_experiment`.
        design: How treatment was assigned, such as `designs.Complete()`.
        estimators: Names or functions. By default, all built-in estimators that suit the data and the design.
        check: Whether to raise if the assignment is extremely improbable under the design. If False, that is
            only noted.
        options: `exposure`, `ignore_own`, `contrasts`, `control`, `population`, `by`, `min_probability` and
            `overlap` define the estimands; see `knockon.estimands.EstimandOptions`. `variance`, `bandwidth`,
            `interact` and `degree` configure the estimators; see `knockon.estimators.Options`.

    Returns:
        One row per contrast and estimator.

    Raises:
        DesignError: If the observed assignment contradicts the design.
        InputError: If an option is invalid, or applies to none of the estimators.
    """
    if not isinstance(experiment, Experiment) or not isinstance(design, Design):
        raise InputError(
            "Give what `read_experiment` returns, and a design such as `designs.Complete()`; got "
            f"{type(experiment).__name__} and {type(design).__name__}."
        )
    network = experiment.network
    treatment, _ = experiment.get_observations()
    if isinstance(design, Observational) and experiment.covariates is None:
        raise InputError("Observational estimates depend on the covariates. Name them with `covariates`.")
    lottery = design.lottery(network, treatment)
    is_table = not network.nominations.nnz
    selected_estimators = choose_estimators(estimators, design, is_table, options.get("exposure"), lottery)
    check_options_apply(selected_estimators, options)
    baseline_columns = list_baseline_columns(experiment, options.get("population"), options.get("by"))
    design_check = check_design(experiment, design, lottery, baseline_columns, strict=check)

    batch = _build_batch(experiment, lottery, options)
    analysis = batch.analysis
    records, footnotes = _run_estimators(batch, selected_estimators, keep_inapplicable=estimators is not None)

    missing_outcome_notes = describe_missing_outcomes(analysis)
    responses = None
    if missing_outcome_notes:
        responses = make_missingness_batch(batch)
        records = apply_attrition_bounds(records, batch, responses)
    attrition = tabulate_attrition(responses)

    common_notes = [
        *design_check.notes,
        *experiment.notes,
        *describe_imputation(network, analysis.covariates, analysis.included),
        *missing_outcome_notes,
    ]
    return Estimates(
        tabulate_records(records, common_notes),
        data=repr(experiment),
        design=lottery.describe(),
        exposure=describe_exposure(analysis),
        meanings=_collect_meanings(analysis, selected_estimators),
        design_check=design_check,
        attrition=attrition,
        notes=(*common_notes, *summarize_notes(records), *footnotes, *attrition.describe_contrasts()),
    )


def _build_batch(experiment: Experiment, lottery: Lottery, options: Options) -> Batch:
    """Define the estimands, and return the real data as a batch of one replication."""
    treatment, outcome = experiment.get_observations()
    covariates = experiment.covariates or ()
    analysis = Analysis.from_options(
        experiment.network, lottery, np.isfinite(outcome), covariates=covariates, **options
    )
    if np.ptp(outcome[analysis.included]) == 0:
        raise InputError(
            f"Column {experiment.outcome_metadata.name!r} never varies, so there is no effect to estimate."
        )
    cluster_arms = None
    if isinstance(lottery, TwoStageLottery) and lottery.observed_arms is not None:
        cluster_arms = lottery.observed_arms[None]
    return Batch(analysis, treatment[None], outcome[None], cluster_arms)


def _run_estimators(
    batch: Batch, estimators: Mapping[str, Estimator], keep_inapplicable: bool
) -> tuple[list[EstimateRecord], list[str]]:
    """Return the records of all `estimators`, and the footnotes on their contrasts."""
    analysis = batch.analysis
    records: list[EstimateRecord] = []
    footnotes: list[str] = []
    if exposure_estimators := filter_by_family(estimators, EstimandFamily.EXPOSURE):
        records += build_exposure_records(batch, exposure_estimators, keep_inapplicable)
        footnotes += [format_population_note(batch, estimand) for estimand in analysis.estimable]
        footnotes += list_variance_notes(analysis)
    if two_stage_estimators := filter_by_family(estimators, EstimandFamily.TWO_STAGE):
        records += build_two_stage_records(batch, two_stage_estimators)
        footnotes += [format_two_stage_note(analysis, name) for name in two_stage_estimators]

    if not analysis.lottery.has_known_probabilities:
        for overlap in find_poor_overlap(batch):
            note = format_overlap_note(overlap)
            records = [
                record.add_notes([note]) if record.row.contrast == overlap.contrast else record
                for record in records
            ]
    records = [record.add_notes(list_ignored_option_notes(record.spec, analysis)) for record in records]
    return records, footnotes


def _collect_meanings(analysis: Analysis, estimators: Mapping[str, Estimator]) -> dict[str, str]:
    meanings = {estimand.name: estimand.meaning for estimand in analysis.estimands}
    if filter_by_family(estimators, EstimandFamily.TWO_STAGE):
        for contrast in analysis.two_stage_contrasts:
            meanings.setdefault(contrast.name, contrast.meaning)
    return meanings
