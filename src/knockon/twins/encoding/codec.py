"""Conversion between a table of mixed columns with missing cells and the arrays that the models take."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.diffusion.tabular.base import EncodedTable
from knockon.errors import InputError
from knockon.numerics.arrays import Floats, Ints
from knockon.twins.encoding.derived_columns import DerivationRule
from knockon.twins.encoding.marginal import MIN_STORED_ROW_COUNT, Marginal

MAX_LEVEL_COUNT = 100  # of a categorical column, excluding the level for missing values
UNKNOWN_CODE = -1  # of a level that the codec does not have
MISSING_NUMBER_CODE = 1  # the index of None in the levels of a numeric column


@dataclass(frozen=True)
class ColumnCodec:
    """The encoding of one column: a normal score, a level code, or a score with a code for missingness.

    Attributes:
        name: The column's name.
        dtype: The name of its pandas dtype.
        levels: Its categories, with None for missing values. A numeric column has [True, None] if it has
            missing values, and otherwise no levels.
        marginal: The distribution of a numeric column; None for a categorical one.
        derivation_rule: How a categorical column is computed from a numeric one, if it is.
    """

    name: str
    dtype: str
    levels: list[Any]
    marginal: Marginal | None = None
    derivation_rule: DerivationRule | None = None

    @classmethod
    def fit(cls, values: pd.Series, is_exact: bool, fit_marginal: Callable[[Floats], Marginal]) -> Self:
        """Fit the encoding. Rare levels are dropped, unless `is_exact` requires a category for each value."""
        counts = values.value_counts().sort_index()
        has_missing = bool(values.isna().any())
        if (
            is_float_dtype(values)
            and len(counts) > 2
            and counts.sum() >= MIN_STORED_ROW_COUNT
            and not is_exact
        ):
            marginal = fit_marginal(values.dropna().to_numpy())
            return cls(values.name, "float64", [True, None] if has_missing else [], marginal)

        min_count = 1 if is_exact else MIN_STORED_ROW_COUNT
        levels = counts.index[counts >= min_count].tolist()
        if len(levels) > MAX_LEVEL_COUNT or not (levels or has_missing):
            raise InputError(
                f"Column {values.name!r} has {len(counts):,} categories in {len(values):,} rows. "
                f"A twin learns at most {MAX_LEVEL_COUNT} categories, each of {MIN_STORED_ROW_COUNT} units "
                "or more. Omit the column."
            )
        if has_missing:
            levels.append(None)
        return cls(values.name, str(values.dtype), levels)

    def encode_levels(self, values: pd.Series) -> Ints:
        """Return each value's index in `levels`, or `UNKNOWN_CODE`."""
        if self.marginal:
            return np.asarray(values.isna(), dtype=int)
        labels = [level for level in self.levels if level is not None]
        codes = pd.Index(labels, dtype=object).get_indexer(values.astype(object))
        missing_code = len(labels) if None in self.levels else UNKNOWN_CODE
        return np.where(values.isna(), missing_code, codes)

    def decode(self, scores: Floats | None, codes: Ints | None) -> pd.Series:
        """Return the column's values. It needs `scores` if it is numeric, and `codes` if it has levels."""
        if self.marginal is None or scores is None:
            return pd.Series(self.levels, dtype=self.dtype).take(codes).reset_index(drop=True)
        values = pd.Series(self.marginal.decode(scores))
        return values if codes is None else values.mask(codes == MISSING_NUMBER_CODE)


@dataclass(frozen=True)
class TableCodec:
    """The encoding of a table of n rows, with d numeric columns and m columns that have levels."""

    columns: list[ColumnCodec]

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        exact_columns: Collection[str],
        fit_marginal: Callable[[Floats], Marginal] = Marginal.fit,
        detect_rules: bool = True,
    ) -> Self:
        """Fit the encoding of every column.

        Args:
            table: The training rows.
            exact_columns: The columns that are categorical with every level, however rare.
            fit_marginal: Fits the distribution of a numeric column.
            detect_rules: Whether to look for categorical columns that a numeric column determines.
        """
        codec = cls([ColumnCodec.fit(table[name], name in exact_columns, fit_marginal) for name in table])
        if not detect_rules:
            return codec
        scores_by_name = {
            name: marginal.encode(table[name].to_numpy(float))
            for name, marginal in codec._marginal_by_name.items()
            if table[name].notna().all()
        }
        return cls([_add_rule(column, table[column.name], scores_by_name) for column in codec.columns])

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def level_counts(self) -> list[int]:
        """The number of levels of each column whose codes are sampled, which excludes derived columns."""
        return [len(column.levels) for column in self._columns_with_levels if not column.derivation_rule]

    @property
    def _marginal_by_name(self) -> dict[str, Marginal]:
        return {column.name: column.marginal for column in self.columns if column.marginal}

    @property
    def _columns_with_levels(self) -> list[ColumnCodec]:
        return [column for column in self.columns if column.levels]

    def encode_numbers(self, table: pd.DataFrame) -> Floats:
        """Return the normal scores of the numeric columns, shape (n, d)."""
        scores = [
            marginal.encode(table[name].to_numpy(float)) for name, marginal in self._marginal_by_name.items()
        ]
        return _stack_columns(scores, len(table), np.float32)

    def encode_levels(self, table: pd.DataFrame) -> Ints:
        """Return the level codes, shape (n, m)."""
        codes = [column.encode_levels(table[column.name]) for column in self._columns_with_levels]
        return _stack_columns(codes, len(table), np.int16)

    def build_features(self, table: pd.DataFrame) -> Floats:
        """Return the normal scores and then the dummy variables. An unknown level is coded as the first."""
        dummies = [
            codes[:, None] == np.arange(1, len(column.levels))
            for column, codes in zip(self._columns_with_levels, self.encode_levels(table).T, strict=True)
        ]
        return np.hstack([self.encode_numbers(table), *dummies], dtype=np.float32)

    def encode(self, table: pd.DataFrame, rng: np.random.Generator) -> EncodedTable:
        """Return the table as a training set. A dropped level is replaced by that of a random other row."""
        intervals = [
            marginal.compute_probability_interval(table[name].to_numpy(float))
            for name, marginal in self._marginal_by_name.items()
        ]
        lower_bounds = _stack_columns([lower for lower, _ in intervals], len(table), float)
        upper_bounds = _stack_columns([upper for _, upper in intervals], len(table), float)
        is_sampled = [not column.derivation_rule for column in self._columns_with_levels]
        codes = self.encode_levels(table)[:, is_sampled]
        for column_codes in codes.T:
            is_unknown = column_codes == UNKNOWN_CODE
            column_codes[is_unknown] = rng.choice(column_codes[~is_unknown], is_unknown.sum())
        return EncodedTable(lower_bounds, upper_bounds, codes, self.level_counts)

    def decode(self, scores: Floats, codes: Ints) -> pd.DataFrame:
        """Return the table for sampled `scores` and `codes`, and compute its derived columns."""
        score_columns = iter(scores.T)
        code_columns = iter(codes.T)
        values_by_name = {}
        for column in self.columns:
            if not column.derivation_rule:
                column_scores = next(score_columns) if column.marginal else None
                column_codes = next(code_columns) if column.levels else None
                values_by_name[column.name] = column.decode(column_scores, column_codes)
        for column in self.columns:
            if rule := column.derivation_rule:
                source_values = values_by_name[rule.source_column].to_numpy()
                source_scores = self._marginal_by_name[rule.source_column].encode(source_values)
                values_by_name[column.name] = column.decode(None, rule(source_scores))
        return pd.DataFrame(values_by_name, index=range(len(scores)), columns=self.column_names)


def _add_rule(column: ColumnCodec, values: pd.Series, scores_by_name: Mapping[str, Floats]) -> ColumnCodec:
    """Return `column` with a rule from the first numeric column that determines it, if there is one."""
    if column.marginal:
        return column
    codes = column.encode_levels(values)
    if codes.min() == UNKNOWN_CODE:
        return column
    for name, scores in scores_by_name.items():
        if rule := DerivationRule.detect(name, scores, codes):
            return replace(column, derivation_rule=rule)
    return column


def _stack_columns(columns: Sequence[Any], row_count: int, dtype: Any) -> Any:
    """Return a C-contiguous array of shape (row_count, len(columns)), even if `columns` is empty."""
    return np.ascontiguousarray(np.array(columns, dtype=dtype).reshape(len(columns), row_count).T)
