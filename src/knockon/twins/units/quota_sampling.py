"""Quota sampling of units to a mix that the user sets, such as a school that is 70% girls.

Candidates are sampled from the model and accepted until each group's quotas are full, so the distribution of
a unit given the conditions is unchanged.

A unit's *status* for a condition is 0 (false), 1 (true) or `UNKNOWN_STATUS`. Its *cell* has its statuses for
all the conditions as digits in base `STATUS_COUNT`. A share excludes the units whose status is unknown.
"""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import pandas as pd

from knockon.data import Network
from knockon.data.columns import find_column, format_values
from knockon.data.values import as_binary, as_labels, is_binary
from knockon.errors import InputError
from knockon.estimands.conditions import evaluate_condition, list_identifiers
from knockon.estimands.operands import Column
from knockon.numerics.arrays import Floats, Ints, rank_within_code, safe_divide

MAX_CONDITION_COUNT = 12
UNKNOWN_STATUS = 2
STATUS_COUNT = 3

MIN_CANDIDATE_COUNT = 4000  # in each round
CANDIDATES_PER_ROW = 4
MAX_ROUND_COUNT = 30
WITHIN_GROUP_ROUND_COUNT = 6  # after these, a group accepts candidates that were sampled for another
RAKING_ITERATION_COUNT = 200
RAKING_TOLERANCE = 0.005


def list_condition_columns(condition: str, columns: Collection[str]) -> list[str]:
    """Return those of `columns` that `condition` names."""
    prefix, _, _ = condition.partition(":")
    words = [condition, prefix, *list_identifiers(condition)]
    return [name for word in words if word.strip() and (name := find_column(word, columns))]


def draw_to_mix(
    sample_rows: Callable[[Ints], pd.DataFrame],
    groups: Ints,
    mix: Mapping[str, float],
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Sample a table of n rows in which each group has the shares in `mix`.

    Args:
        sample_rows: Returns a new candidate for each of the given row indices, which may repeat.
        groups: Each row's group, sorted, shape (n,).
        mix: The target share for each condition.
        rng: Allocates the quotas and selects among the candidates.

    Raises:
        InputError: If a condition is invalid, or the candidates cannot have the shares.
    """
    unfilled = np.arange(len(groups))
    if not mix:
        return sample_rows(unfilled)
    if len(mix) > MAX_CONDITION_COUNT:
        raise InputError(f"`mix` must have at most {MAX_CONDITION_COUNT} conditions; got {len(mix)}.")

    target_cells = None
    accepted_tables = []
    for round_index in range(MAX_ROUND_COUNT):
        candidate_rows = np.resize(unfilled, max(CANDIDATES_PER_ROW * len(unfilled), MIN_CANDIDATE_COUNT))
        candidates = sample_rows(candidate_rows)
        candidate_cells = _compute_cells(candidates, mix)
        if target_cells is None:
            target_cells = _allocate_cells(candidate_cells, groups, mix, rng)

        required_keys = target_cells[unfilled]
        candidate_keys = candidate_cells
        if round_index < WITHIN_GROUP_ROUND_COUNT:
            group_offsets = groups * STATUS_COUNT ** len(mix)
            required_keys = required_keys + group_offsets[unfilled]
            candidate_keys = candidate_keys + group_offsets[candidate_rows]
        filled, accepted = _match_keys(required_keys, candidate_keys, rng)
        accepted_tables.append(candidates.iloc[accepted].set_axis(unfilled[filled]))
        unfilled = np.delete(unfilled, filled)
        if not len(unfilled):
            return pd.concat(accepted_tables).sort_index()
    raise InputError(f"Too few of the twin's units meet the conditions of `mix`; got {dict(mix)}.")


def _compute_cells(table: pd.DataFrame, conditions: Collection[str]) -> Ints:
    values = np.column_stack([_evaluate_mix_condition(condition, table) for condition in conditions])
    statuses = np.nan_to_num(values, nan=UNKNOWN_STATUS).astype(int)
    return statuses @ STATUS_COUNT ** np.arange(len(conditions))


def _evaluate_mix_condition(condition: str, table: pd.DataFrame) -> Floats:
    """Evaluate a binary column, "column:value" or an expression. The result is NaN where it is unknown."""
    if name := find_column(condition, table):
        if not is_binary(table[name]):
            raise InputError(
                f"Column {name!r} is not yes/no, so `mix` must name a value, as in {name}:VALUE=0.7."
            )
        return as_binary(table[name])

    prefix, colon, value = condition.partition(":")
    if colon and (name := find_column(prefix, table)):
        matches = Column(table[name]).match_literal(value)
        if not (matches == 1).any():
            levels = format_values(sorted(as_labels(table[name]).dropna().unique()))
            raise InputError(f"The twin's units have no {name} of {value.strip()!r}, only {levels}.")
        return matches
    return evaluate_condition(condition, Network.without_ties(table, None), "condition")


def _allocate_cells(
    candidate_cells: Ints, groups: Ints, mix: Mapping[str, float], rng: np.random.Generator
) -> Ints:
    """Return the target cell of each row, by systematic sampling of the raked shares within each group."""
    cells, counts = np.unique(candidate_cells, return_counts=True)
    shares = _rake_shares(cells, counts / len(candidate_cells), mix)
    sizes = np.bincount(groups)
    ranks = rank_within_code(groups, rng.random(len(groups)))
    offsets = rng.random(len(sizes))
    quantiles = (ranks + offsets[groups]) / sizes[groups]
    boundaries = np.cumsum(shares / shares.sum())[:-1]
    return cells[np.searchsorted(boundaries, quantiles, side="right")]


def _rake_shares(cells: Ints, shares: Floats, mix: Mapping[str, float]) -> Floats:
    """Adjust the `shares` of the distinct `cells` to the margins in `mix`, by iterative proportional fit."""
    statuses_by_condition = cells // STATUS_COUNT ** np.arange(len(mix))[:, None] % STATUS_COUNT
    target_margins = []
    for statuses, true_share in zip(statuses_by_condition, mix.values(), strict=True):
        known_share = shares[statuses != UNKNOWN_STATUS].sum()
        target_margins.append(
            np.array([(1 - true_share) * known_share, true_share * known_share, 1 - known_share])
        )
    for _ in range(RAKING_ITERATION_COUNT):
        for statuses, target_margin in zip(statuses_by_condition, target_margins, strict=True):
            margin = np.bincount(statuses, shares, STATUS_COUNT)
            shares = shares * safe_divide(target_margin, margin)[statuses]

    margins = [np.bincount(statuses, shares, STATUS_COUNT) for statuses in statuses_by_condition]
    if abs(np.subtract(margins, target_margins)).max() > RAKING_TOLERANCE:
        raise InputError(f"No combination of the twin's units has the shares in `mix`; got {dict(mix)}.")
    return shares


def _match_keys(left_keys: Ints, right_keys: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return the left and the right indices of a random maximum matching of equal keys."""
    _, codes = np.unique(np.r_[left_keys, right_keys], return_inverse=True)
    left_codes, right_codes = np.split(codes, [len(left_keys)])

    def make_unique(side_codes: Ints) -> Ints:
        return side_codes * len(codes) + rank_within_code(side_codes, rng.random(len(side_codes)))

    _, left_indices, right_indices = np.intersect1d(
        make_unique(left_codes), make_unique(right_codes), assume_unique=True, return_indices=True
    )
    return left_indices, right_indices
