"""`sample`: drawing one synthetic experiment from a world."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd
from scipy import sparse

from knockon.analysis.assign import choose_column_names, draw_with_labels
from knockon.data import Experiment
from knockon.data.notes import collect_notes
from knockon.data.options import check_options_unset
from knockon.designs import Design, Lottery, Observational
from knockon.estimands import EstimandOptions, define_estimands
from knockon.estimands.conditions import list_identifiers
from knockon.estimands.contrasts import MIN_PROBABILITY
from knockon.io.tables.reader import Source
from knockon.numerics.arrays import Seed
from knockon.reporting.result import StoredResult, to_csv, to_json
from knockon.reporting.saving import DirectoryResult
from knockon.worlds.base import Population, PopulationSpec, World
from knockon.worlds.truth import compute_true_effects

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TRUTH_COLUMNS = ["contrast", "truth", "units", "note"]
EMPTY_POPULATION_NOTE = "No unit can reach the exposures of this contrast under the design."
# The other keys of `EstimandOptions` are unset by default.
DEFAULT_ESTIMAND_OPTIONS = {"min_probability": MIN_PROBABILITY}


@dataclass(frozen=True, eq=False, repr=False)
class Sample(StoredResult, DirectoryResult):
    """Synthetic data. The rows are the true effects in its population; `note` explains a null `truth`.

    `save` writes units.csv, edges.csv and, if there is an outcome, truth.json.

    Attributes:
        experiment: The units, ties, assignment and observed outcome.
        caveats: The world's caveats, and the notes from reading the roster.
    """

    experiment: Experiment
    caveats: tuple[str, ...]

    def format_cells(self) -> pd.DataFrame:
        return super().format_cells().drop(columns="note")

    def format_heading(self) -> Sequence[str]:
        return [f"Synthetic data: {self.experiment}."]

    def format_footnotes(self) -> Sequence[str]:
        null_rows = self._rows.dropna(subset="note")
        null_notes = [f"{row.contrast}: {row.note}" for row in null_rows.itertuples()]
        return (*null_notes, *self.caveats)

    def units(self) -> pd.DataFrame:
        """Return one row per unit, with its covariates, treatment and outcome."""
        return self.experiment.units()

    def edges(self) -> pd.DataFrame:
        """Return one row per tie, with the ids of its source and its target."""
        return self.experiment.edges()

    def to_networkx(self) -> Any:
        """Return the data as a networkx graph."""
        return self.experiment.to_networkx()

    def to_igraph(self) -> Any:
        """Return the data as an igraph graph."""
        return self.experiment.to_igraph()

    def to_scipy(self) -> sparse.csr_array:
        """Return the ties as a sparse matrix, shape (N, N)."""
        return self.experiment.to_scipy()

    def plot(self) -> "Figure":
        """Plot the degree distribution and, if there is an outcome, the true effects."""
        from knockon.worlds.plots import plot_sample

        return plot_sample(self.experiment.network.degree, self._rows)

    @classmethod
    def list_file_names(cls) -> Sequence[str]:
        return "units.csv", "edges.csv", "truth.json"

    def render_files(self) -> Sequence[bytes | None]:
        truth = None if self.experiment.outcome is None else to_json(self._rows).encode()
        return to_csv(self.units()), to_csv(self.edges()), truth


def sample(
    world: World,
    design: Design | None = None,
    *,
    groups: int | None = None,
    size: int | None = None,
    rows: int | None = None,
    roster: Source | None = None,
    mix: Mapping[str, float] | None = None,
    rng: Seed = None,
    **estimand_options: Unpack[EstimandOptions],
) -> Sample:
    """Draw a population, assign treatment once, and observe the outcome.

    Args:
        world: A twin, or any other world.
        design: The design that assigns treatment. By default a twin uses the assignment mechanism that it
            learned from its training data, conditional on the covariates.
        groups: The number of groups.
        size: The number of units in each group.
        rows: The total number of units.
        roster: A table whose units, groups and covariates are kept. Everything else is generated.
        mix: For each condition, the share of every group that satisfies it. A condition is a binary column,
            "column:value" or an expression, as in `{"female": 0.7, "age >= 12": 0.5}`.
        rng: A seed or a random generator.
        **estimand_options: The true effects to compute, as in `estimate`.

    Returns:
        The synthetic data, with the true effects in their population.
    """
    rng = np.random.default_rng(rng)
    analysis_columns = _list_analysis_columns(design, estimand_options)
    with collect_notes() as roster_notes:
        population = world.draw(PopulationSpec(groups, size, rows, roster, analysis_columns, mix), rng)

    effective_design = design or _choose_default_design(population, estimand_options)
    lottery = population.build_lottery(effective_design) if effective_design else None
    if design and lottery:
        treatment, design_labels = draw_with_labels(lottery, rng)
        truth_rows = _build_truth_rows(population, lottery, estimand_options, rng)
        experiment = _add_design_columns(population.observe_experiment(treatment), design, design_labels)
    else:
        truth_rows = _build_truth_rows(population, lottery, estimand_options, rng)
        experiment = population.observe_experiment(population.data.treatment)
    return Sample(truth_rows, experiment, (*world.caveats, *experiment.notes, *roster_notes))


def _list_analysis_columns(design: Design | None, options: EstimandOptions) -> tuple[str, ...]:
    """Return the column names that the estimands and the design may refer to."""
    names = [*list_identifiers(options.get("population")), options.get("by")]
    if design:
        names.extend(design.column_names)
    return tuple(name for name in names if name)


def _choose_default_design(population: Population, options: EstimandOptions) -> Design | None:
    """Return the design under which the true effects of the default assignment are defined."""
    requires_randomization = options.get("exposure") is not None or options.get("overlap")
    if population.propensity is not None and not requires_randomization:
        return Observational()
    return population.usual_design


def _build_truth_rows(
    population: Population, lottery: Lottery | None, options: EstimandOptions, rng: np.random.Generator
) -> pd.DataFrame:
    """Return one row per estimand, or no rows if the population has no outcomes or no design."""
    if not lottery or not population.response:
        given_options = {
            name: value for name, value in options.items() if value != DEFAULT_ESTIMAND_OPTIONS.get(name)
        }
        check_options_unset(
            "a sample without true effects, which need an outcome and a design", **given_options
        )
        return pd.DataFrame([], columns=TRUTH_COLUMNS)

    estimands = define_estimands(population.network, lottery, population.compute_outcome_mask(), **options)
    effects = compute_true_effects(population, estimands, rng)
    records = []
    for estimand in estimands:
        effect = effects[estimand.name]
        note = (estimand.null_reason or EMPTY_POPULATION_NOTE) if np.isnan(effect) else None
        records.append((estimand.name, effect, len(estimand.population), note))
    return pd.DataFrame(records, columns=TRUTH_COLUMNS)


def _add_design_columns(experiment: Experiment, design: Design, labels: Mapping[str, Any]) -> Experiment:
    """Return `experiment` with a column for each kind of label that the design drew, such as the arm."""
    if not labels:
        return experiment
    network = experiment.network
    columns = pd.DataFrame(labels, network.units.index)
    columns = columns.rename(columns=choose_column_names(columns, experiment, design))
    return replace(experiment, network=replace(network, units=network.units.assign(**columns)))
