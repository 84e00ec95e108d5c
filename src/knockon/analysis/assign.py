"""Drawing the assignment for a real experiment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from knockon.data import Experiment, Network
from knockon.data.columns import find_column, find_free_name
from knockon.data.values import cast_integral_columns, normalize_labels
from knockon.designs.base import Design, Lottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Ints, Seed
from knockon.reporting.result import StoredResult, to_csv
from knockon.reporting.saving import DirectoryResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILE_NAME = "assignment.csv"
MAX_BAR_COUNT = 10


@dataclass(frozen=True, eq=False, repr=False)
class Assignment(StoredResult, DirectoryResult):
    """One row per unit: `unit`, `treatment`, `probability` and, if there are any, `cluster` and `arm`.

    `save` writes assignment.csv.

    Attributes:
        file_columns: The keys that have another name in assignment.csv, each with that name.
    """

    design: str
    notes: tuple[str, ...]
    file_columns: dict[str, str]

    def format_cells(self) -> pd.DataFrame:
        counts = self._rows.treatment.value_counts().sort_index()
        return counts.map("{:,}".format).rename("units").reset_index().astype(str)

    def format_heading(self) -> Sequence[str]:
        return [f"Design: {self.design}."]

    def format_footnotes(self) -> Sequence[str]:
        return self.notes

    def plot(self) -> "Figure":
        """Plot the treated and untreated counts in each arm or, without arms, at each probability."""
        from knockon.reporting.plots import ACCENT_COLOUR, MUTED_COLOUR, create_figure

        rows = self._rows
        probabilities = rows.probability.astype(float)
        decimals = 3 if probabilities.nunique() <= MAX_BAR_COUNT else 1
        strata = rows.get("arm", probabilities.round(decimals))
        treated_counts = rows.treatment.groupby(strata).sum()
        untreated_counts = rows.treatment.groupby(strata).size() - treated_counts
        labels = treated_counts.index.astype(str)
        with create_figure(5, 1.2 + 0.25 * len(labels)) as figure:
            axes = figure.subplots()
            axes.barh(labels, treated_counts, color=ACCENT_COLOUR, label="treated")
            axes.barh(labels, untreated_counts, left=treated_counts, color=MUTED_COLOUR, label="untreated")
            axes.set(xlabel="units", ylabel=strata.name)
            axes.invert_yaxis()
            figure.legend(loc="outside upper right", ncols=2)
        return figure

    @classmethod
    def list_file_names(cls) -> Sequence[str]:
        return (FILE_NAME,)

    def render_files(self) -> Sequence[bytes]:
        return (to_csv(self._rows.rename(columns=self.file_columns)),)


def assign(experiment: Experiment, design: Design, *, rng: Seed = None) -> Assignment:
    """Randomize the units once.

    Args:
        experiment: The units and their ties. Any treatment, outcome or covariates are not used.
        design: How to assign treatment. It must state its treated shares.
        rng: A seed or a random generator.

    Returns:
        Each unit's treatment and its probability, with its cluster and arm if the design has them.
    """
    network = experiment.network
    lottery = design.lottery(network)
    _check_no_empty_arm(lottery)
    treatment, arm_columns = draw_with_labels(lottery, np.random.default_rng(rng))
    columns = {
        "unit": network.units.index,
        "treatment": treatment.astype(int),
        "probability": lottery.probabilities,
    }
    notes = list(experiment.notes)
    if lottery.clusters is not None:
        columns["cluster"] = _get_cluster_labels(network, design, lottery.clusters)
        if network.undirected_adjacency.nnz:
            share = _compute_within_cluster_share(network, lottery.clusters)
            notes.append(f"{share:.0%} of the ties lie within a cluster.")
    if experiment.treatment is not None or experiment.outcome is not None:
        notes.append("The data's own treatment and outcome played no part in this assignment.")
    table = cast_integral_columns(pd.DataFrame(columns | arm_columns))
    file_columns = choose_column_names(table.drop(columns=["unit", "treatment"]), experiment, design)
    notes += [f"In {FILE_NAME}, the {key} is in column {name!r}." for key, name in file_columns.items()]
    return Assignment(table, lottery.describe(), tuple(notes), file_columns)


def _check_no_empty_arm(lottery: Lottery) -> None:
    is_random = (lottery.probabilities % 1).any()
    has_empty_arm = isinstance(lottery, TwoStageLottery) and not lottery.arm_counts.any(axis=0).all()
    if has_empty_arm or not is_random:
        raise InputError(
            f"Under this design ({lottery.describe()}) an arm would be empty. Change its shares."
        )


def _get_cluster_labels(network: Network, design: Design, clusters: Ints) -> ExtensionArray:
    """Return the labels in the design's cluster column or, if it has none, the clusters' numbers from one."""
    if cluster_column := getattr(design, "cluster", None):
        return network.get_column(cluster_column).array
    return pd.array(np.where(clusters < 0, np.nan, clusters + 1), "Int64")


def _compute_within_cluster_share(network: Network, clusters: Ints) -> float:
    """Return the share of the ties whose ends are in the same cluster."""
    edges = network.undirected_adjacency.tocoo()
    source_clusters = clusters[edges.row]
    return float(np.mean((source_clusters == clusters[edges.col]) & (source_clusters >= 0)))


def choose_column_names(
    columns: pd.DataFrame, experiment: Experiment, design: Design | None
) -> dict[str, str]:
    """Return a new name for each of a design's `columns` that needs one beside the experiment's own.

    The arms take the name that the design reads them from. A column that would overwrite a different one of
    the experiment's gets the prefix "assigned_".
    """
    units = experiment.network.units
    role_names = [
        units.index.name or "unit",
        experiment.treatment_metadata.name,
        experiment.outcome_metadata.name,
    ]
    reserved_names = [*units, *role_names, "unit", "group", "treatment"]
    preferred_names = {"arm": getattr(design, "arm", None)}
    new_names = {}
    for key, values in columns.items():
        name = preferred_names.get(key) or key
        existing_name = find_column(name, units)
        is_same_column = existing_name and normalize_labels(units[existing_name]).array.equals(
            normalize_labels(values).array
        )
        if not is_same_column:
            name = find_free_name(name, reserved_names, "assigned_")
        if name != key:
            new_names[key] = name
    return new_names


def draw_with_labels(lottery: Lottery, rng: np.random.Generator) -> tuple[Bools, dict[str, Any]]:
    """Draw one assignment and, for two stages, the column of arms that its analysis needs."""
    if not isinstance(lottery, TwoStageLottery):
        return lottery.draw(1, rng)[0], {}
    arms = lottery.draw_arms(1, rng)
    return lottery.draw_given_arms(arms, rng)[0], {
        "arm": np.take(lottery.arm_labels, arms[0, lottery.clusters])
    }
