"""Reading data frames, matrices and the Matrix package's sparse matrices from R files. No R code is run."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from knockon.data.columns import find_column
from knockon.io.formats.base import InputFile, LabelledMatrix

R_SUFFIXES = {".rds", ".rda", ".rdata"}
# A matrix ranks below a data frame with an expected column, and above one with none.
MATRIX_SCORE = 0.5


def read_r_object(file: InputFile, expected_columns: Collection[str]) -> pd.DataFrame | LabelledMatrix:
    """Return the object that the user named, or else the one with the most of `expected_columns`."""
    import rdata

    # rdata warns about every R class that it cannot convert.
    with file.wrap_errors("an R file", Exception), warnings.catch_warnings(action="ignore"):
        content = rdata.conversion.convert(
            rdata.parser.parse_data(bytes(file.read_bytes()), extension=file.suffix)
        )
        r_objects = {"": content} if file.suffix == ".rds" else content
        converted = {str(name): _convert_object(r_object) for name, r_object in r_objects.items()}
    candidates = {name: value for name, value in converted.items() if value is not None}
    scores = {name: _score_object(value, expected_columns) for name, value in candidates.items()}
    return candidates[file.select_member(scores, "object")]


def _score_object(value: pd.DataFrame | LabelledMatrix, expected_columns: Collection[str]) -> float:
    if isinstance(value, LabelledMatrix):
        return MATRIX_SCORE
    return sum(1 for name in expected_columns if find_column(name, value))


def _convert_object(r_object: Any) -> pd.DataFrame | LabelledMatrix | None:
    """Return rdata's representation of an object as a frame or a matrix, or None if it is neither."""
    if isinstance(r_object, pd.DataFrame):
        return r_object.rename(columns=str)
    if all(hasattr(r_object, slot) for slot in ("Dim", "p", "i")):
        return _convert_sparse_matrix(r_object)
    if getattr(r_object, "ndim", 0) != 2:
        return None
    # A matrix with dimnames is an xarray.DataArray.
    if hasattr(r_object, "dims"):
        labels = [r_object.coords.get(dimension) for dimension in r_object.dims]
        return LabelledMatrix(np.ma.filled(r_object.values, 0), *labels)
    return LabelledMatrix(np.ma.filled(r_object, 0))


def _convert_sparse_matrix(r_object: Any) -> LabelledMatrix:
    """Convert a CsparseMatrix, whose slots `x`, `i` and `p` are SciPy's data, indices and indptr."""
    values = np.asarray(getattr(r_object, "x", np.ones(len(r_object.i))), dtype=float)
    matrix = sparse.csc_array((values, r_object.i, r_object.p), shape=tuple(r_object.Dim))
    matrix.check_format()
    # A class such as dsCMatrix, whose second letter is "s", is symmetric and stores only one triangle.
    class_name = vars(r_object)["class"][0]
    if class_name[1] == "s":
        matrix = matrix + matrix.T
    return LabelledMatrix(matrix, *r_object.Dimnames)
