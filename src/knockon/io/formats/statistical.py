"""Reading Stata and SPSS files, with their value labels and missing codes."""

import io
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from knockon.data.notes import record_note
from knockon.data.values import convert_to_text
from knockon.io.formats.base import InputFile

STATISTICAL_FORMAT_NAMES = {".dta": "a Stata file", ".sav": "an SPSS file", ".zsav": "an SPSS file"}
# The pandas frequency of Stata's monthly and quarterly display formats.
FREQUENCY_BY_STATA_FORMAT = {"%tm": "M", "%tq": "Q"}

NONRESPONSE_LABEL_PATTERN = re.compile(
    r"missing.*|refus.*|(don.?t|do not|doesn.?t|does not) know.*|dk|n/?a|unknown|skipped|no (answer|response)"
    r"|not (applicable|answered|asked|stated|known)|inapplicable"
)
TRUE_LABEL_PATTERN = re.compile(r"yes|true|treat(ed|ment)( group| arm)?")
FALSE_LABEL_PATTERN = re.compile(r"no|false|untreated")
CONTROL_LABEL_PATTERN = re.compile(r"control( group| arm)?")


def read_statistical(file: InputFile, is_selected: Callable[[str], bool]) -> tuple[pd.DataFrame, list[str]]:
    """Return the selected columns, and the names of all columns.

    Values that the file declares missing are NaN. Stata's months and quarters remain offsets from 1960, and
    the frame's `attrs["period_frequencies"]` maps each such column to its pandas frequency.
    """
    import pyreadstat

    def read_file(**options: Any) -> Any:
        reader = pyreadstat.read_dta if file.suffix == ".dta" else pyreadstat.read_sav
        return reader(io.BytesIO(file.read_bytes()) if file.is_compressed else file.path, **options)

    error_types = (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError)
    with file.wrap_errors(STATISTICAL_FORMAT_NAMES[file.suffix], *error_types):
        _, file_metadata = read_file(metadataonly=True)
        selected_names = list(filter(is_selected, file_metadata.column_names))
        file.check_cell_limit(file_metadata.number_rows or 0, len(selected_names))
        table, table_metadata = read_file(usecols=selected_names)
    table = table.infer_objects()
    for name in table:
        if table[name].dtype == "str":
            table[name] = convert_to_text(table[name])
        elif labels := table_metadata.variable_value_labels.get(name):
            table[name] = _apply_value_labels(table[name], labels)
    table.attrs["period_frequencies"] = {
        name: frequency
        for name in selected_names
        for prefix, frequency in FREQUENCY_BY_STATA_FORMAT.items()
        if (file_metadata.original_variable_types[name] or "").startswith(prefix)
    }
    return table, file_metadata.column_names


def _apply_value_labels(codes: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    """Mask the codes labelled as nonresponse, and convert a labelled yes/no pair to booleans.

    All other codes remain numbers.
    """
    observed_codes = codes.dropna().unique()
    # Labels often repeat their code, as in "1. Yes".
    normalized_labels = {
        code: re.sub(r"^[\W\d]+", "", labels.get(code, "")).strip().casefold() for code in observed_codes
    }
    response_codes = [code for code, label in normalized_labels.items() if _is_response(code, label)]
    # Two consecutive codes, such as "Known" and "Unknown", are a binary variable.
    if not response_codes or (len(response_codes) == 1 and np.ptp(observed_codes) == 1):
        return codes

    # A label such as "Don't know" between two responses is a point of the scale.
    min_code = min(response_codes)
    max_code = max(response_codes)
    missing_codes = sorted(code for code in observed_codes if not min_code <= code <= max_code)
    if missing_codes:
        detail = f"{_format_codes(missing_codes, labels)}."
        record_note("Codes labelled as no answer are missing", codes.name, detail)
        codes = codes.mask(codes.isin(missing_codes))
    if len(observed_codes) - len(missing_codes) != 2:
        return codes

    for false_code, true_code in ((min_code, max_code), (max_code, min_code)):
        is_binary_pair = _is_false_true_pair(normalized_labels[false_code], normalized_labels[true_code])
        if is_binary_pair and (false_code, true_code) != (0, 1):
            description = _format_codes([false_code, true_code], labels)
            record_note(f"Read {description} as false and true", codes.name)
            return codes.map({false_code: False, true_code: True}).astype("boolean")
    return codes


def _is_response(code: Any, label: str) -> bool:
    # "Refused" with the code 0 means that an offer was declined.
    return not NONRESPONSE_LABEL_PATTERN.fullmatch(label) or (code == 0 and label.startswith("refus"))


def _is_false_true_pair(false_label: str, true_label: str) -> bool:
    if CONTROL_LABEL_PATTERN.fullmatch(false_label):
        return True
    return bool(FALSE_LABEL_PATTERN.fullmatch(false_label) and TRUE_LABEL_PATTERN.fullmatch(true_label))


def _format_codes(codes: list[Any], labels: Mapping[Any, str]) -> str:
    return ", ".join(f"{code:g} ({labels.get(code, 'no label')})" for code in codes)
