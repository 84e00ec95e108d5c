"""The whole workflow in one call: estimate, fit a twin, check it, and compare the estimators on it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Unpack

import numpy as np
import pandas as pd

from knockon.analysis.estimate import Estimates, estimate
from knockon.checks.fidelity import Fidelity, evaluate_fidelity
from knockon.data import Experiment
from knockon.data.columns import format_values
from knockon.data.options import check_options_unset
from knockon.datasets.example import read_example
from knockon.designs import Complete, Design
from knockon.errors import InputError
from knockon.estimands.population import find_expression_columns
from knockon.estimators import EstimatorChoice, Options
from knockon.estimators.registry import ESTIMATOR_SPECS
from knockon.estimators.spec import EstimandFamily
from knockon.numerics.arrays import Bools, Seed
from knockon.reporting.disclosure import find_disclosive_contrasts
from knockon.reporting.html import render_template
from knockon.reporting.result import to_json
from knockon.reporting.saving import DirectoryResult
from knockon.runtime.parallel import parallel_map
from knockon.simulation.tasks import check_replication_count
from knockon.studies.compare import DEFAULT_REPLICATION_COUNT, Comparison, compare
from knockon.studies.recommendation import Recommendation
from knockon.twins import Twin
from knockon.twins.agreement import Agreement, estimate_unadjusted, measure_agreement, revise_selection
from knockon.twins.columns.roles import list_assignment_columns
from knockon.twins.columns.selection import MIN_TRAINING_UNIT_COUNT, check_training_size, select_columns
from knockon.twins.encoding.schema import Schema
from knockon.twins.fitting import MIN_GROUP_COUNT_TO_HOLD_OUT, choose_held_out_units, fit_selected_columns

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Study(DirectoryResult):
    """The result of `study`. Its rows are those of `comparison`.

    `save` writes report.html, compare.json, estimate.json and twin.safetensors.

    Attributes:
        estimates: Every estimator's result on the real data.
        twin: The twin that was fitted to all the data.
        fidelity: The comparison of synthetic with real data, on held-out groups if there are enough.
        agreement: The twin's true effects, compared with the design-based estimates on all the data.
        comparison: The estimators' performance on the twin.
        notes: Caveats about the data, such as ties that were dropped.
    """

    estimates: Estimates
    twin: Twin
    fidelity: Fidelity
    agreement: Agreement
    comparison: Comparison
    notes: tuple[str, ...]

    @property
    def recommendation(self) -> Recommendation:
        return self.comparison.recommendation

    def tidy(self) -> pd.DataFrame:
        return self.comparison.tidy()

    def format_heading(self) -> Sequence[str]:
        lines = [line for line in (str(self.recommendation), self.recommendation.stability) if line]
        subject = " and ".join(["The recommended estimators", *self._list_two_stage_estimators()])
        return *lines, "", f"{subject}, on the real data:"

    def format_cells(self) -> pd.DataFrame:
        """Return the recommended estimators' results on the real data."""
        cells = self.estimates.format_cells()
        is_two_stage = cells.estimator.isin(self._list_two_stage_estimators())
        return cells[self.recommendation.is_recommended(cells) | is_two_stage]

    def _list_two_stage_estimators(self) -> list[str]:
        """List those that ran on the real data. They are shown even if they were not compared."""
        names = set(self.estimates.tidy().estimator)
        return [
            name
            for name, spec in ESTIMATOR_SPECS.items()
            if spec.family is EstimandFamily.TWO_STAGE and name in names
        ]

    def describe_fidelity(self) -> str:
        """Say which data the twin was compared with, and with what result."""
        if self.fidelity.held_out:
            group_count = self.fidelity.real.network.group_count
            method = f"{group_count:,} real groups were held out, and a second twin was fitted without them."
        else:
            method = "There are too few groups to hold any out."
        return " ".join([method, *self.fidelity.format_heading()])

    def format_footnotes(self) -> Sequence[str]:
        checks = [self.describe_fidelity(), *self.agreement.format_heading()]
        return list(dict.fromkeys([*checks, *self.notes, *self.comparison.notes, *self.estimates.notes]))

    def plot(self) -> "Figure":
        """Plot the estimators' RMSE, bias and coverage on the twin."""
        return self.comparison.plot()

    def report(self) -> str:
        """Return the report as one self-contained HTML page."""
        estimate_rows = self.estimates.tidy()
        comparison_rows = self.comparison.tidy()
        recommended_rows = comparison_rows[comparison_rows.recommended]
        return render_template(
            "studies/report.html.jinja",
            study=self,
            contrast_descriptions=self.estimates.meanings,
            recommended_rows=recommended_rows.merge(estimate_rows, on=["contrast", "estimator"]),
            comparison_rows=comparison_rows,
            is_recommended=self.recommendation.is_recommended(estimate_rows),
        )

    @classmethod
    def list_file_names(cls) -> Sequence[str]:
        return "report.html", "compare.json", "estimate.json", "twin.safetensors"

    def render_files(self) -> Sequence[bytes]:
        return (
            self.report().encode(),
            to_json(self.comparison.tidy()).encode(),
            to_json(self.estimates.tidy()).encode(),
            self.twin.to_bytes(),
        )


def study(
    experiment: Experiment,
    design: Design,
    *,
    reps: int = DEFAULT_REPLICATION_COUNT,
    estimators: EstimatorChoice = None,
    show_real_networks: bool = False,
    rng: Seed = None,
    jobs: int | None = None,
    cluster: str | None = None,
    **options: Unpack[Options],
) -> Study:
    """Recommend an estimator by simulation on a twin of `experiment`, and report its estimates.

    Args:
        experiment: The real data, with a treatment and an outcome.
        design: The design that assigned the treatment.
        reps: The number of replications on the twin.
        estimators: Names or functions, as in `estimate`.
        show_real_networks: Whether the report plots a few real groups, which discloses their units' ties,
            treatments and outcomes. By default it plots only synthetic groups.
        rng: A seed or a NumPy generator.
        jobs: The number of local workers, or -1 for every core.
        cluster: The address of a Dask scheduler on which to run the replications.
        **options: The estimand and variance options of `estimate`, such as `exposure` and `contrasts`.

    Returns:
        The estimates, the twin, its checks, and the comparison of the estimators on it.

    Raises:
        DesignError: Before anything is fitted, if the observed assignment contradicts the design.
        InputError: If the twin's true effects contradict the design-based estimates, even after refitting.
    """
    _check_arguments(experiment, reps, show_real_networks, options)
    experiment = _drop_assigned_covariates(experiment, design)
    network = experiment.network
    estimates = estimate(experiment, design, estimators=estimators, **options)
    by = options.get("by")
    subgroup_column = network.resolve_input_column(by) if by else None
    estimates = _withhold_single_units(estimates, subgroup_column)
    log.info("Design: %s.", estimates.design)

    treatment, _ = experiment.get_observations()
    resolved_design = design.resolve_parameters(network, treatment)
    population = options.get("population")
    required_columns = list(find_expression_columns(population, network).values())
    if subgroup_column:
        required_columns.append(subgroup_column)
    selection = select_columns(experiment, design, keep=required_columns)
    _check_columns_modelled(required_columns, selection.schema)

    split_rng, twin_rng, validation_rng, fidelity_rng, comparison_rng, agreement_rng = np.random.default_rng(
        rng
    ).spawn(6)
    is_held_out = choose_held_out_units(network, split_rng)
    uses_holdout = _can_hold_out(experiment, is_held_out)
    unadjusted_estimates = estimate_unadjusted(experiment, design)
    # The twin is fitted to every group. A second twin, fitted without the held-out groups, measures fidelity.
    # Both are fitted again for as long as the agreement check revises the selection of columns.
    while True:
        tasks = [(experiment, selection, twin_rng)]
        if uses_holdout:
            tasks.append((experiment.subset(~is_held_out), selection.subset(~is_held_out), validation_rng))
        log.info("Fitting the twin.")
        twin, *validation_twins = parallel_map(fit_selected_columns, tasks, jobs)
        agreement = measure_agreement(twin, resolved_design, unadjusted_estimates, agreement_rng, jobs)
        revised_selection = revise_selection(experiment, selection, agreement)
        if not revised_selection:
            break
        selection = revised_selection

    checked_twin = validation_twins[0] if uses_holdout else twin
    reference_data = experiment.subset(is_held_out) if uses_holdout else experiment
    fidelity = evaluate_fidelity(
        checked_twin, reference_data, uses_holdout, fidelity_rng, jobs, show_real_networks
    )

    log.info("Rerunning the experiment %s times.", f"{reps:,}")
    comparison = compare(
        twin,
        resolved_design,
        reps=reps,
        estimators=estimators,
        rng=comparison_rng,
        jobs=jobs,
        cluster=cluster,
        **options,
    )
    notes = list(experiment.notes)
    if population:
        notes.append(f"The effects are about the units with {population}.")
    return Study(estimates, twin, fidelity, agreement, comparison, tuple(notes))


def demo(
    *,
    reps: int = DEFAULT_REPLICATION_COUNT,
    show_real_networks: bool = False,
    rng: Seed = None,
    jobs: int | None = None,
) -> Study:
    """Run `study` on the bundled example data.

    Args:
        reps, show_real_networks, rng, jobs: As in `study`.
    """
    design = Complete(block="class", eligible="entered")
    return study(read_example(), design, reps=reps, show_real_networks=show_real_networks, rng=rng, jobs=jobs)


def _check_arguments(
    experiment: Experiment, replication_count: int, show_real_networks: bool, options: Options
) -> None:
    if unknown_options := options.keys() - Options.__optional_keys__:
        raise InputError(f"`study` has no option {format_values(sorted(unknown_options))}.")
    check_replication_count(replication_count)
    if not experiment.network.nominations.nnz:
        check_options_unset("data without ties", show_real_networks=show_real_networks)
    check_training_size(experiment.network)


def _can_hold_out(experiment: Experiment, is_held_out: Bools) -> bool:
    """Return whether enough groups and outcomes remain to fit a twin without the held-out units."""
    _, outcome = experiment.get_observations()
    training_outcome_count = np.isfinite(outcome[~is_held_out]).sum()
    has_enough_groups = experiment.network.group_count >= MIN_GROUP_COUNT_TO_HOLD_OUT
    return bool(has_enough_groups and training_outcome_count >= 2 * MIN_TRAINING_UNIT_COUNT)


def _withhold_single_units(estimates: Estimates, subgroup_column: str | None) -> Estimates:
    """Remove the values and notes from which a single unit's outcome could be derived."""
    rows = estimates.tidy()
    contrasts = find_disclosive_contrasts(rows, subgroup_column)
    if not contrasts:
        return estimates
    reason = "Withheld, as it would disclose the outcome of a single unit. `estimate` gives the row."
    is_withheld = rows.contrast.isin(contrasts)
    rows.loc[is_withheld, rows.select_dtypes(float).columns] = np.nan
    rows["note"] = rows.note.mask(is_withheld, reason)
    withheld_prefixes = tuple(f"{contrast}: " for contrast in contrasts)
    notes = [note for note in estimates.notes if not note.startswith(withheld_prefixes)]
    return replace(estimates, _rows=rows, notes=(*notes, f"{', '.join(contrasts)}: {reason}"))


def _drop_assigned_covariates(experiment: Experiment, design: Design) -> Experiment:
    """Drop the design's clusters and arms from the covariates, since they absorb the randomized variation."""
    covariates = experiment.covariates or ()
    assigned_columns = [
        name for name in list_assignment_columns(design, experiment.network) if name in covariates
    ]
    if not assigned_columns:
        return experiment
    note = (
        "No estimator adjusts for the design's own columns, although they were named: "
        f"{format_values(assigned_columns)}."
    )
    remaining_covariates = tuple(name for name in covariates if name not in assigned_columns)
    return replace(experiment, covariates=remaining_covariates, notes=(*experiment.notes, note))


def _check_columns_modelled(columns: Sequence[str], schema: Schema) -> None:
    """Raise InputError unless `columns` have the same meaning in the twin's populations as in the data."""
    modelled_columns = list(schema.columns)
    if schema.blocking and schema.blocking.kind == "strata":
        modelled_columns.append(schema.blocking.column_name)
    for name in columns:
        if name not in modelled_columns:
            raise InputError(
                "A twin generates new groups, blocks, clusters and arms, so `population` and `by` cannot use "
                f"{name!r} in a study. Describe the units by a covariate instead."
            )
