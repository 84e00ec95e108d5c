"""Checking that a twin can be fitted to an experiment, and selecting the columns that it learns."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from knockon.data import Experiment, Network
from knockon.data.values import check_covariate
from knockon.designs import Design
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Ints
from knockon.twins.columns import screening
from knockon.twins.columns.diagnostics import (
    AssociatedColumns,
    ColumnDiagnostic,
    EffectGap,
    ExcludedColumns,
    ExclusionReason,
)
from knockon.twins.columns.ids import is_identifier_column
from knockon.twins.columns.notes import format_caveat, format_columns
from knockon.twins.columns.roles import DesignRoles, infer_roles, read_roles
from knockon.twins.encoding.blocking import Blocking
from knockon.twins.encoding.marginal import MIN_STORED_ROW_COUNT
from knockon.twins.encoding.schema import Schema

logger = logging.getLogger(__name__)

# Limits on the training data of a twin.
MIN_TRAINING_UNIT_COUNT = 30
MAX_TRAINING_UNIT_COUNT = 200_000
MAX_TRAINING_EDGE_COUNT = 2_000_000
MAX_COVARIATE_COUNT = 200


@dataclass(frozen=True, eq=False)
class ColumnSelection:
    """The columns that a twin is to learn.

    Attributes:
        schema: The columns and their roles.
        arms: Each unit's arm index, shape (N,), if the groups were randomized to treated shares.
        p_values: For each covariate that the user did not name, the p-value of its balance test under the
            design. It is 1 if no design with known probabilities was given.
        diagnostics: Which columns were excluded, and what was assumed about the others.
    """

    schema: Schema
    arms: Ints | None
    p_values: pd.Series
    diagnostics: tuple[ColumnDiagnostic, ...]

    @property
    def caveats(self) -> tuple[str, ...]:
        """The diagnostics as sentences."""
        return tuple(format_caveat(diagnostic) for diagnostic in self.diagnostics)

    def subset(self, mask: Bools) -> Self:
        """Return the selection for `Experiment.subset(mask)`."""
        return self if self.arms is None else replace(self, arms=self.arms[mask])

    def exclude_columns(self, columns: Sequence[str], reason: ExclusionReason | EffectGap) -> Self:
        """Return the selection without the covariates `columns`, and with a record of `reason`."""
        if not columns:
            return self
        covariates = [name for name in self.schema.covariates if name not in columns]
        return replace(
            self,
            schema=replace(self.schema, covariates=covariates),
            p_values=self.p_values.drop(columns, errors="ignore"),
            diagnostics=(*self.diagnostics, ExcludedColumns(columns, reason)),
        )


def select_columns(
    experiment: Experiment,
    design: Design | None = None,
    *,
    block: str | None = None,
    eligible: str | None = None,
    keep: Sequence[str] = (),
) -> ColumnSelection:
    """Decide which columns a twin learns, and in what role.

    If the experiment names no covariates, every column is a candidate, and the candidates are screened.

    Args:
        design: The design that assigned treatment.
        block: The block column, as in `fit`. It applies only without `design`.
        eligible: The eligibility column, as in `fit`. It applies only without `design`.
        keep: Baseline columns to learn in addition to the experiment's covariates.

    Raises:
        InputError: Without `design`, if a column that the user did not name could be a mediator.
    """
    check_training_data(experiment)
    roles = read_roles(experiment, design) if design else infer_roles(experiment, block, eligible)
    selection = _select_candidates(experiment, roles, keep)
    if experiment.treatment is not None:
        if design and roles.randomizations:
            selection = _screen_with_design(experiment.network, roles, selection)
        else:
            selection = _screen_without_design(experiment, experiment.treatment, roles, selection)
    logger.info("Covariates: %s.", ", ".join(selection.schema.covariates) or "none")
    return selection


def _select_candidates(experiment: Experiment, roles: DesignRoles, keep: Sequence[str]) -> ColumnSelection:
    """Select the named and the unnamed columns, except for assignment columns and identifiers."""
    network = experiment.network
    kept_columns = [network.resolve_column(name) for name in keep]
    named = list(dict.fromkeys([*(experiment.covariates or ()), *kept_columns, *roles.input_columns]))
    structural = {network.group, roles.block_column, roles.cluster_column, roles.eligibility_column}
    unnamed = []
    if experiment.covariates is None:
        nonempty = [name for name, values in network.units.items() if values.notna().any()]
        unnamed = [name for name in nonempty if name not in named and name not in structural]
    covariates = [*unnamed, *(name for name in named if name not in structural)]
    schema = _build_schema(experiment, roles, covariates, is_block_named=roles.block_column in named)

    assigned = [name for name in schema.covariates if name in roles.assignment_columns]
    unnamed = [name for name in unnamed if name not in assigned]
    identifiers = [name for name in unnamed if is_identifier_column(network.units[name], network)]
    unnamed = [name for name in unnamed if name not in identifiers]
    for name in unnamed:
        check_covariate(network.units[name])

    selection = ColumnSelection(schema, roles.arms, pd.Series(1.0, unnamed), tuple(roles.diagnostics))
    selection = selection.exclude_columns(assigned, ExclusionReason.ASSIGNMENT)
    selection = selection.exclude_columns(identifiers, ExclusionReason.IDENTIFIER)
    if (column_count := len(selection.schema.covariates)) > MAX_COVARIATE_COUNT:
        raise InputError(
            f"A twin learns at most {MAX_COVARIATE_COUNT} columns, and these data have {column_count:,}. "
            "Choose some with `covariates`."
        )
    return selection


def _screen_with_design(network: Network, roles: DesignRoles, selection: ColumnSelection) -> ColumnSelection:
    """Exclude the unnamed columns that fail the balance test under the design."""
    unnamed = list(selection.p_values.index)
    p_values = screening.compute_p_values(network, roles.randomizations, unnamed)
    imbalanced = screening.select_significant(p_values, screening.EXCLUSION_LEVEL)
    return replace(selection, p_values=p_values).exclude_columns(imbalanced, ExclusionReason.IMBALANCE)


def _screen_without_design(
    experiment: Experiment, treatment: Bools, roles: DesignRoles, selection: ColumnSelection
) -> ColumnSelection:
    """Reject unnamed columns that could be mediators, and record the others that vary with treatment."""
    unnamed = list(selection.p_values.index)
    covariates = selection.schema.covariates
    p_values = screening.compute_p_values(experiment.network, roles.randomizations, covariates)
    if suspects := screening.find_suspected_mediators(experiment, treatment, p_values[unnamed]):
        first_suspect, *other_suspects = suspects
        others_sentence = f" The same applies to {format_columns(other_suspects)}." if other_suspects else ""
        raise InputError(
            f"Column {first_suspect!r} looks caused by the treatment, unless it determined who was treated."
            f"{others_sentence} A twin that used a result of treatment as a covariate would lose the effect. "
            "Name the baseline columns with `covariates`, and the design's columns with `block` or "
            "`eligible`. Or run `study` with the design, which tests each column against it."
        )
    if associated := screening.find_associated_columns(experiment, treatment, p_values):
        return replace(selection, diagnostics=(*selection.diagnostics, AssociatedColumns(associated)))
    return selection


def _build_schema(
    experiment: Experiment, roles: DesignRoles, covariates: list[str], is_block_named: bool
) -> Schema:
    network = experiment.network
    blocking = None
    if roles.cluster_column:
        blocking = Blocking.fit_clusters(network, roles.cluster_column, roles.eligibility_mask)
    elif roles.block_column and roles.block_column != network.group:
        blocking = Blocking.fit(network, roles.block_column, roles.eligibility_mask, is_block_named)
    named_covariates = experiment.covariates or ()
    return Schema(
        covariates=covariates,
        adjustment_covariates=[name for name in named_covariates if name not in roles.assignment_columns],
        unit_column=network.units.index.name or "unit",
        group_column=network.group or "group",
        eligibility_column=roles.eligibility_column,
        block_column=roles.block_column,
        blocking=blocking,
        edge_direction=network.ties,
        treatment=experiment.treatment_metadata,
        outcome=experiment.outcome_metadata,
    )


def check_training_size(network: Network) -> None:
    """Raise InputError if `network` has more units or ties than a twin can be fitted to."""
    edge_count = network.undirected_adjacency.nnz // 2
    if len(network) > MAX_TRAINING_UNIT_COUNT or edge_count > MAX_TRAINING_EDGE_COUNT:
        raise InputError(
            f"A twin learns from at most {MAX_TRAINING_UNIT_COUNT:,} units and {MAX_TRAINING_EDGE_COUNT:,} "
            f"ties. These data have {len(network):,} and {edge_count:,}. Fit on fewer groups."
        )


def check_training_data(experiment: Experiment) -> None:
    """Raise InputError if `experiment` is too small or too large for a twin, or has only one arm."""
    network = experiment.network
    treatment = experiment.treatment
    outcome = experiment.outcome
    unit_count = len(network) if outcome is None else int(np.isfinite(outcome).sum())
    if unit_count < MIN_TRAINING_UNIT_COUNT:
        raise InputError(
            f"A twin needs at least {MIN_TRAINING_UNIT_COUNT} units with data, and there are {unit_count}."
        )
    check_training_size(network)
    if network.weighted and 0 < network.nominations.nnz < MIN_STORED_ROW_COUNT:
        raise InputError(
            f"A twin needs at least {MIN_STORED_ROW_COUNT} ties to learn their weights, "
            f"and there are {network.nominations.nnz}."
        )
    if treatment is None:
        return
    if not _has_both_arms(treatment):
        raise InputError(
            f"Column {experiment.treatment_metadata.name!r} never varies, so there is no effect to learn."
        )
    if outcome is not None and not _has_both_arms(treatment[np.isfinite(outcome)]):
        raise InputError("Only one arm has outcomes, so there is no effect to learn.")


def _has_both_arms(treatment: Bools) -> bool:
    return bool(treatment.any() and not treatment.all())
