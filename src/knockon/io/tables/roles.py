"""Identifying and validating the columns of ids, groups, treatment, outcome and covariates."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.data.columns import (
    expand_column_patterns,
    find_column,
    find_free_name,
    format_values,
    normalize_name,
    resolve_column,
)
from knockon.data.experiment import ColumnMetadata, Experiment
from knockon.data.network import Network
from knockon.data.notes import record_note
from knockon.data.values import (
    check_covariate,
    check_not_dates,
    is_binary,
    normalize_labels,
    parse_binary,
    parse_finite_numbers,
)
from knockon.errors import InputError
from knockon.io.tables.ids import check_no_missing
from knockon.io.tables.missing_codes import MissingCodes
from knockon.numerics.arrays import Bools, Floats

# The column name that the user gave, or None, for "unit", "group", "treatment" and "outcome".
type RoleNames = Mapping[str, str | None]


def resolve_roles(columns: Iterable[str], role_names: RoleNames) -> dict[str, str]:
    """Return the column for each role that has one.

    A role without a given name defaults to the column named after it, unless that column has another role.
    """
    columns = list(columns)
    explicit = {role: resolve_column(name, columns) for role, name in role_names.items() if name is not None}
    if len(set(explicit.values())) < len(explicit):
        raise InputError(f"One column cannot have two roles: {explicit}.")
    unassigned_columns = [column for column in columns if column not in explicit.values()]
    roles = {role: explicit.get(role) or find_column(role, unassigned_columns) for role in role_names}
    return {role: column for role, column in roles.items() if column}


def build_experiment(
    table: pd.DataFrame, role_names: RoleNames, covariates: list[str] | None, missing_codes: MissingCodes
) -> Experiment:
    """Return an experiment without ties.

    Args:
        table: The units, indexed by id, with inferred types. Its treatment and outcome columns are removed.
        role_names: The user's column names. That of the treatment may have the form "COLUMN=VALUE".
        covariates: The user's names or patterns for the covariates, or None.
        missing_codes: The declared missing codes.
    """
    treatment_name, treated_label = _split_treatment_name(role_names["treatment"], table)
    id_column = table.index.name
    columns = [id_column, *table] if id_column else list(table)
    roles = resolve_roles(columns, {**role_names, "unit": id_column, "treatment": treatment_name})
    group_column = roles.get("group")
    if group_column:
        table[group_column] = check_no_missing(normalize_labels(table[group_column]))

    treatment = None
    treatment_metadata = ColumnMetadata("treatment")
    if "treatment" in roles:
        treatment, treatment_metadata = _parse_treatment(table.pop(roles["treatment"]), treated_label)
    outcome = None
    outcome_metadata = ColumnMetadata("outcome")
    if "outcome" in roles:
        outcome, outcome_metadata = _parse_outcome(table.pop(roles["outcome"]), missing_codes)

    new_names = _rename_reserved_columns(table.columns, roles)
    covariate_columns = None
    if covariates is not None:
        # The user may refer to a renamed column by either name.
        old_names = {normalize_name(new_name): old_name for old_name, new_name in new_names.items()}
        patterns = [old_names.get(normalize_name(name), name) for name in covariates]
        input_columns = _resolve_covariates(table, patterns, roles, missing_codes)
        covariate_columns = tuple(new_names.get(column, column) for column in input_columns)
    network = Network.without_ties(table.rename(columns=new_names), group_column)
    return Experiment(network, treatment, outcome, covariate_columns, treatment_metadata, outcome_metadata)


def _split_treatment_name(name: str | None, table: pd.DataFrame) -> tuple[str | None, str | None]:
    """Split "COLUMN=VALUE" into the column and the treated label, unless it is itself a column's name."""
    if name and "=" in name and not find_column(name, table):
        column, _, treated_label = name.rpartition("=")
        return column.strip(), treated_label.strip()
    return name, None


def _rename_reserved_columns(columns: pd.Index, roles: dict[str, str]) -> dict[str, str]:
    """Return new names for the columns called "unit" or "group" when another column has that role.

    Designs and outputs use those two names for the ids and the groups, whatever their columns are called.
    """
    new_names: dict[str, str] = {}
    for name in columns:
        role = normalize_name(name)
        if role in ("unit", "group") and roles.get(role, role) != role and name != roles.get("group"):
            new_names[name] = find_free_name(name, [*columns, *roles.values(), *new_names.values()])
            record_note(
                f"Renamed column {name!r} to {new_names[name]!r}, as the {role}s are in {roles[role]!r}"
            )
    return new_names


def _build_binary_metadata(values: pd.Series, indicators: Floats) -> ColumnMetadata:
    """Return the metadata that maps `indicators` back to `values`, from the first example of each level."""
    if is_float_dtype(values) and values.equals(pd.Series(indicators, values.index)):
        return ColumnMetadata(values.name)
    labels = []
    for level in (0, 1):
        examples = values.iloc[np.flatnonzero(indicators == level)[:1]].tolist()
        labels.append(examples[0] if examples else level)
    return ColumnMetadata(values.name, labels)


def _parse_treatment(values: pd.Series, treated_label: str | None) -> tuple[Bools, ColumnMetadata]:
    labels = normalize_labels(pd.Series(values.dropna().unique()))
    if treated_label is None:
        if len(labels) == 2 and not is_binary(values):
            suggestion = f"{values.name}={labels.max()}"
            raise InputError(
                f"Column {values.name!r} has the values {format_values(labels)}. Say which is the treatment, "
                f"as in `treatment={suggestion!r}`."
            )
        indicators = parse_binary(values)
    elif len(labels) == 2 and (matched_label := find_column(treated_label, labels)):
        indicators = (normalize_labels(values) == matched_label).to_numpy(float)
    else:
        raise InputError(
            f"Column {values.name!r} must have {treated_label!r} and one other value, but has "
            f"{format_values(labels)}."
        )
    check_no_missing(values)
    return indicators == 1, _build_binary_metadata(values, indicators)


def _parse_outcome(values: pd.Series, missing_codes: MissingCodes) -> tuple[Floats, ColumnMetadata]:
    if values.isna().all():
        raise InputError(f"Column {values.name!r} is empty.")
    if is_float_dtype(values) or not is_binary(values):
        numbers = parse_finite_numbers(values)
        missing_codes.check_undeclared_codes(values.name, numbers)
        return numbers, ColumnMetadata(values.name)
    indicators = parse_binary(values)
    return indicators, _build_binary_metadata(values, indicators)


def _resolve_covariates(
    table: pd.DataFrame, patterns: list[str], roles: dict[str, str], missing_codes: MissingCodes
) -> list[str]:
    """Return the columns that match `patterns`, after validating their values."""
    unmatched_patterns = [pattern for pattern in patterns if pattern not in table]
    for role in ("unit", "treatment", "outcome"):
        if role in roles and find_column(roles[role], unmatched_patterns):
            raise InputError(f"Column {roles[role]!r} is the {role}, so it cannot be a covariate.")
    columns = expand_column_patterns(patterns, table)
    for column in columns:
        if is_float_dtype(table[column]):
            missing_codes.check_undeclared_codes(column, parse_finite_numbers(table[column]))
        elif column != roles.get("group"):
            check_not_dates(table[column])
            check_covariate(table[column])
    return columns
