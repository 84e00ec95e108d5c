"""The covariate matrix that estimators share. In array shapes, n counts units and k regressors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from knockon.data import Network
from knockon.errors import InputError
from knockon.numerics.arrays import Floats, Ints, safe_divide
from knockon.numerics.grouping import sum_by_code

MAX_CATEGORY_COUNT = 300


def build_covariate_matrix(
    network: Network, covariates: Sequence[str], include_degree: bool, units: Ints
) -> Floats:
    """Build standardised regressors, shape (k, n), from columns of the unit table. Constant ones are dropped.

    A missing number is replaced by the mean and gets an indicator. A categorical column gets an indicator for
    each category but the first, with missing values as one more category.

    Args:
        covariates: The columns' names.
        include_degree: Whether to include the units' degree.
        units: The units' indices, shape (n,).
    """
    columns = [network.degree[units].astype(float)] if include_degree else []
    for name in covariates:
        values = network.units[name].iloc[units]
        if is_numeric_dtype(values):
            numbers = values.astype(float)
            columns.append(numbers.fillna(numbers.mean()).fillna(0).to_numpy())
            columns.append(numbers.isna().to_numpy(float))
            continue
        codes, categories = pd.factorize(values, use_na_sentinel=False)
        if len(categories) > MAX_CATEGORY_COUNT:
            raise InputError(
                f"Covariate {name!r} has {len(categories):,} categories; the limit is {MAX_CATEGORY_COUNT}."
            )
        columns.extend((codes == code).astype(float) for code in range(1, len(categories)))
    return _standardise_rows(np.array(columns).reshape(len(columns), len(units)))


def split_by_block(controls: Floats, blocks: Ints) -> Floats:
    """Split each control into its block means and its deviations from them (Mundlak 1978).

    Differences between blocks then do not affect the slopes that correct for imbalance within blocks.

    Args:
        controls: Standardised regressors, shape (k, n).
        blocks: Block codes from zero, shape (n,).

    Returns:
        Up to 2k standardised regressors, or `controls` if there is one block.
    """
    if not len(controls) or not blocks.any():
        return controls
    block_totals = sum_by_code(blocks, controls, blocks.max() + 1)
    block_means = safe_divide(block_totals, np.bincount(blocks))[:, blocks]
    # Rounding lets a part that is constant up to floating-point error be dropped.
    return _standardise_rows(np.vstack([controls - block_means, block_means]).round(9))


def _standardise_rows(matrix: Floats) -> Floats:
    """Return the rows of `matrix` that vary, with mean zero and variance one."""
    matrix = matrix[np.ptp(matrix, axis=1) > 0]
    return (matrix - matrix.mean(axis=1, keepdims=True)) / matrix.std(axis=1, keepdims=True)
