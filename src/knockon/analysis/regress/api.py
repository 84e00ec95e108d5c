"""`regress`: check the design, fit each model and tabulate the coefficients."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
import pandas as pd

from knockon.analysis.attrition import (
    compute_attrition_bounds,
    describe_bounds,
    describe_missing_outcomes,
    include_unmeasured_units,
)
from knockon.analysis.design_check.check import check_design
from knockon.analysis.lee_bounds import LeeBounds, LinearContrast, widen_row
from knockon.analysis.notes import describe_imputation
from knockon.analysis.regress.fitting import Adjustment, RegressionFitter
from knockon.analysis.regress.models import (
    RegressionModel,
    build_balance_model,
    build_outcome_models,
    iter_numeric_covariates,
)
from knockon.analysis.regress.notes import NO_RESIDUALS_NOTE, iter_design_notes, iter_method_notes
from knockon.analysis.regress.result import Regressions
from knockon.data import Experiment
from knockon.designs import Design
from knockon.errors import InputError
from knockon.estimands.population import list_baseline_columns
from knockon.estimators.base import Analysis, Row
from knockon.numerics.arrays import Floats

MIN_UNIT_COUNT = 3

type BoundsByTerm = Mapping[tuple[str, str], LeeBounds]  # keyed by the names of the model and the term


def regress(
    experiment: Experiment,
    design: Design,
    *,
    cluster: str | None = None,
    population: str | None = None,
    adjust: Adjustment = "expected",
    check: bool = True,
) -> Regressions:
    """Regress the outcome on treatment and on each measure of treated neighbours, and check balance.

    Counts that contradict the design give only a note if no other design fits, since these estimates do not
    weight by it.

    Args:
        experiment: The units, with their treatment, outcome, covariates and ties.
        design: How treatment was assigned. Its blocks get fixed effects.
        cluster: The column to cluster errors by. By default the design's clusters, or else the groups if
            there are 20 or more. Failing those, errors are network HAC.
        population: An expression that selects the units to include, as in `estimate`.
        adjust: The control that keeps degree from confounding the comparison: each term's "expected" value
            under the design; "degree", the number of eligible neighbours; or "none".
        check: Whether to raise if the data contradict the design, rather than add a note.

    Returns:
        A row for each coefficient.

    Raises:
        DesignError: If `check` is true and the data contradict the design.
    """
    adjustments = get_args(Adjustment.__value__)
    if adjust not in adjustments:
        raise InputError(f"`adjust` must be one of {', '.join(adjustments)}, not {adjust!r}.")
    network = experiment.network
    treatment, outcome = experiment.get_observations()
    lottery = design.lottery(network, treatment).check_known_probabilities("This table")
    baseline_columns = list_baseline_columns(experiment, population)
    design_check = check_design(
        experiment, design, lottery, baseline_columns, strict=check, allow_unexplained_counts=True
    )
    measured = np.isfinite(outcome)
    analysis = Analysis.from_options(
        network, lottery, measured, population=population, contrasts=["average-direct"]
    )
    if adjust == "degree" and not network.adjacency.nnz:
        raise InputError("`adjust='degree'` counts neighbours, and these data have no ties.")

    fitter = RegressionFitter(analysis, design.block, cluster, adjust)
    covariates = experiment.covariates or ()
    models = build_outcome_models(network, lottery, treatment, covariates)
    rows = _tabulate_models(fitter, models, experiment)
    method_notes = list(iter_method_notes(fitter, models[0], rows))
    common_notes = [
        *iter_design_notes(lottery),
        *design_check.notes,
        *experiment.notes,
        *describe_imputation(network, covariates, analysis.included),
        *describe_missing_outcomes(analysis),
    ]
    row_notes = [" ".join(filter(None, [note, *common_notes])) or None for note in rows.note]
    rows["note"] = pd.array(row_notes, "str")
    return Regressions(rows, repr(experiment), lottery.describe(), (*method_notes, *common_notes))


def _tabulate_models(
    fitter: RegressionFitter, models: Sequence[RegressionModel], experiment: Experiment
) -> pd.DataFrame:
    """Return the coefficients of the outcome's `models`, followed by those of each covariate's balance."""
    _, outcome = experiment.get_observations()
    bounds = _compute_attrition_bounds(fitter, models, outcome)
    records: list[dict[str, Any]] = []
    for model in models:
        records += _iter_records(fitter, model, experiment.outcome_metadata.name, outcome, bounds)
    if not records:
        raise InputError(
            "No coefficient can be estimated. The outcome, and treatment or exposure, must vary within the "
            f"blocks of this population, which needs at least {MIN_UNIT_COUNT} units with an outcome."
        )
    balance_model = build_balance_model(models)
    for name, values in iter_numeric_covariates(experiment.network, experiment.covariates or ()):
        if fitter.count_error_clusters(fitter.analysis.included & np.isfinite(values)) > 1:
            records += _iter_records(fitter, balance_model, name, values, bounds={})
    return pd.DataFrame(records)


def _iter_records(
    fitter: RegressionFitter, model: RegressionModel, outcome_name: str, outcome: Floats, bounds: BoundsByTerm
) -> Iterator[dict[str, Any]]:
    """Yield a record for each term of `model` that the data identify."""
    observed_values = outcome[fitter.analysis.included & np.isfinite(outcome)]
    if len(observed_values) < MIN_UNIT_COUNT:
        return
    coefficients = fitter.fit_model(model, outcome)
    if not coefficients.has_variation:
        return
    for index in coefficients.identified_indices:
        term_name = model.terms[index].name
        row = Row(model.name, *np.array(coefficients.get_statistics(index)))
        note = ""
        if not np.isfinite(row.std_error):
            note = NO_RESIDUALS_NOTE
        elif term_bounds := bounds.get((model.name, term_name)):
            row = widen_row(row, term_bounds)
            note = describe_bounds(term_bounds)
        statistics = row._asdict()
        del statistics["contrast"]
        yield {
            "model": model.name,
            "outcome": outcome_name,
            "term": term_name,
            **statistics,
            "mean": observed_values.mean(),
            "units": len(observed_values),
            "note": note,
        }


def _compute_attrition_bounds(
    fitter: RegressionFitter, models: Sequence[RegressionModel], outcome: Floats
) -> BoundsByTerm:
    """Return Lee's bounds for each term that predicts whether the outcome is missing."""
    if not describe_missing_outcomes(fitter.analysis):
        return {}
    fitter = replace(fitter, analysis=include_unmeasured_units(fitter.analysis))

    def estimate_term(model: RegressionModel, index: int, outcomes: Floats) -> Row:
        statistics = [fitter.fit_model(model, values).get_statistics(index) for values in outcomes]
        return Row(model.name, *np.transpose(statistics))

    contrasts = {}
    for model in models:
        attrition = fitter.fit_model(model, np.isnan(outcome).astype(float))
        for index in attrition.identified_indices:
            contrast = LinearContrast(attrition.influence[index], partial(estimate_term, model, index))
            contrasts[model.name, model.terms[index].name] = contrast, attrition.row.p_value[index]
    return compute_attrition_bounds(contrasts, outcome)
