"""Reading a user's download of the 56-school study of Paluck, Shepherd and Aronow (2016), ICPSR 37070.

The file's columns:
    SCHID, ID: The school, and the pupil's number on its roster. UID combines the two.
    SCHTREAT, SCHRB: Whether the school ran the programme, and its randomization block.
    TREAT, STRB: 0 for ineligible pupils, 1 for seeds and 2 for other eligible pupils; and their block.
    GENC, GRC, AGEC_NEW: Gender, grade and age.
    ST1-ST10, BF1-BF2: The roster numbers of those with whom the pupil spent time, and of their best friends.
"""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from knockon.data.columns import find_column, format_values, resolve_column
from knockon.data.experiment import Experiment
from knockon.data.network import Ties
from knockon.data.notes import collect_notes
from knockon.data.number_formats import PLAIN_NUMBER_PATTERN, parse_plain_numbers
from knockon.data.values import convert_to_text
from knockon.errors import InputError
from knockon.io.experiment_reader import read_experiment
from knockon.io.formats.r import R_SUFFIXES
from knockon.io.tables.reader import read_table

logger = logging.getLogger(__name__)

TIME_SPENT_COLUMNS = [f"ST{number}" for number in range(1, 11)]
BEST_FRIEND_COLUMNS = ["BF1", "BF2"]
DESIGN_COLUMNS = ["SCHID", "UID", "SCHTREAT", "SCHRB", "ID", "TREAT", "STRB"]
REQUIRED_COLUMNS = [*DESIGN_COLUMNS, "GENC", "GRC", "AGEC_NEW", *TIME_SPENT_COLUMNS, *BEST_FRIEND_COLUMNS]
WRISTBAND_COLUMN = "WRISTOW2"
# Missing for the pupils who were absent from wave 2.
SECOND_WAVE_COLUMN = "SURTYPW2"
VALID_CODES = {"SCHTREAT": [0, 1], "TREAT": [0, 1, 2]}
# The replacement for each column that ICPSR masks.
UNMASKED_COLUMNS = {"AGEC": "AGEC_NEW", "AGE": "AGE_NEW", "AGEW2": "AGEW2_NEW"}

DEFAULT_COVARIATES = ("boy", "grade", "age")
DERIVED_COLUMNS = ("school", "school_block", "programme", "eligible", "block", *DEFAULT_COVARIATES)

# A pupil's id is SCHID * SCHOOL_ID_MULTIPLIER + ID.
SCHOOL_ID_MULTIPLIER = 100_000
MISSING_CODE = 999
MISSING_AGE_CODES = [0, 1, MISSING_CODE]
# The grade that GRC codes as 0.
FIRST_GRADE = 5

FORMAT_ADVICE = "Use the .tsv, .dta or .sav version of 37070-0001-Data."
DUPLICATE_ROWS_DESCRIPTION = "rows that repeat another's SCHID and ID"


def read_paluck(
    path: str | os.PathLike[str],
    *,
    outcome: str = WRISTBAND_COLUMN,
    covariates: Sequence[str] | None = None,
    ties: Ties = "undirected",
    drop_unassigned: bool = False,
) -> Experiment:
    """Read the pupils of the randomised schools, with their ties at wave 1.

    The groups are in `school`. Each unit also has `school_block`, `programme`, `eligible`, `block` (1-4
    within a school; 0 for the ineligible), `boy`, `grade` and `age`. The treated are the seeds of
    programme schools. A tie is a nomination for time spent together, or a mutual one as best friends.
    Its weight is 2 if one of the pair names the other as a best friend and is named back in either question,
    and otherwise 1.

    Args:
        path: 37070-0001-Data as .tsv, .dta or .sav, in version 1 or 2.
        outcome: Any numeric column of the file. The default is wearing the orange wristband.
        covariates: Columns named above, or numeric columns of the file. Defaults to boy, grade and age.
        ties: "out" exposes a pupil to those they name, "in" the reverse, "undirected" both.
        drop_unassigned: Whether to drop pupils with TREAT = -98, who are otherwise kept as ineligible.
    """
    covariates = _normalize_covariate_names(covariates)
    outcome = outcome.strip().upper()
    requested_columns = [*(name for name in covariates if name not in DERIVED_COLUMNS), outcome]
    extra_columns = list(requested_columns)
    if outcome == WRISTBAND_COLUMN:
        extra_columns.append(SECOND_WAVE_COLUMN)
    with collect_notes() as file_notes:
        table = _read_columns(Path(path), extra_columns)
    # Notes on value labels are redundant, since this layout has its own rules for missing codes.
    file_notes = [note for note in file_notes if Path(path).name in note]

    pupils, dropped_counts = _select_pupils(table, drop_unassigned)
    edges, invalid_nomination_count = _build_edges(pupils)
    dropped_counts["time-spent nominations of 0, 999 or another impossible number"] = invalid_nomination_count
    units = _build_units(pupils, requested_columns)
    notes = _report_dropped(dropped_counts) + _report_kept(pupils, outcome)

    experiment = read_experiment(
        units, edges, ties=ties, group="school", outcome=outcome, covariates=covariates
    )
    return replace(experiment, notes=(*file_notes, *notes, *experiment.notes))


def _normalize_covariate_names(names: Sequence[str] | None) -> list[str]:
    """Return the derived columns' names in lower case, and the file's in upper case."""
    if names is None:
        names = DEFAULT_COVARIATES
    elif isinstance(names, str):
        names = [names]
    return [find_column(name, DERIVED_COLUMNS) or name.strip().upper() for name in names]


def _report_dropped(dropped_counts: dict[str, int]) -> list[str]:
    """Log and return a note for each non-zero count."""
    notes = []
    for description, count in dropped_counts.items():
        if count:
            note = f"Left out {description}: {count:,}."
            logger.log(logging.WARNING if description == DUPLICATE_ROWS_DESCRIPTION else logging.INFO, note)
            notes.append(note)
    return notes


def _report_kept(pupils: pd.DataFrame, outcome: str) -> list[str]:
    """Log and return notes on the pupils who were kept despite a missing assignment or survey."""
    notes = []
    if unassigned_count := pupils.TREAT.isna().sum():
        notes.append(f"Kept pupils with no assignment (TREAT = -98) as ineligible: {unassigned_count:,}.")
    if outcome == WRISTBAND_COLUMN:
        absent_count = (pupils[SECOND_WAVE_COLUMN].isna() & (pupils[outcome] == 0)).sum()
        if absent_count:
            notes.append(f"Kept zeros of {outcome} that are pupils absent from wave 2: {absent_count:,}.")
    for note in notes:
        logger.info(note)
    return notes


def _read_columns(path: Path, extra_columns: list[str]) -> pd.DataFrame:
    """Return the required columns and `extra_columns`, as numbers under upper-case names."""
    if path.suffix.lower() in R_SUFFIXES:
        raise InputError(
            f"{path} is the R version, which holds labels in place of the codes. {FORMAT_ADVICE}"
        )
    names = [*REQUIRED_COLUMNS, *extra_columns]
    cells = read_table(path, names, only_expected=True)
    header = [name.upper() for name in (*cells, *cells.attrs.pop("skipped_columns"))]
    if absent_columns := [name for name in REQUIRED_COLUMNS if name not in header]:
        raise InputError(
            f"{path} is not the 56-school study's file: it lacks {format_values(absent_columns)}. "
            f"{FORMAT_ADVICE}"
        )
    # The whole header gives better suggestions for a misspelled name than the columns that were read.
    for name in extra_columns:
        resolve_column(name, header)
    table = pd.DataFrame({name: _parse_nonnegative(cells[resolve_column(name, cells)]) for name in names})
    for name, valid_codes in VALID_CODES.items():
        codes = table[name].dropna()
        if codes.empty or not codes.isin(valid_codes).all():
            raise InputError(
                f"Column {name!r} of {path} should hold the codes {format_values(valid_codes)}. "
                f"{FORMAT_ADVICE}"
            )
    return table


def _parse_nonnegative(cells: pd.Series) -> pd.Series:
    """Return floats, with NaN for blanks, for text such as --blank-- and for negative codes."""
    codes, levels = pd.factorize(cells)
    text = convert_to_text(pd.Series(levels))
    if cells.attrs.get("decimal_mark") in ("comma", "probable comma"):
        text = text.str.replace(",", ".")
    numbers = parse_plain_numbers(text.where(text.str.fullmatch(PLAIN_NUMBER_PATTERN)))
    return pd.Series(np.append(numbers.where(numbers >= 0), np.nan)[codes])


def _is_roster_number(numbers: pd.Series) -> pd.Series:
    return numbers.isin(range(1, MISSING_CODE))


def _select_pupils(table: pd.DataFrame, drop_unassigned: bool) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return the rows to keep, in the file's order and with ids in `unit`, and counts of the rest."""
    table = table.assign(unit=table.SCHID * SCHOOL_ID_MULTIPLIER + table.ID)
    randomised = table[table.SCHTREAT.isin([0, 1])]
    identified = randomised[randomised.SCHID.notna() & _is_roster_number(randomised.ID)]
    # Among rows with the same id, keep the first whose UID equals it, or else the first.
    has_other_uid = identified.unit != identified.UID
    preference_order = has_other_uid.sort_values(kind="stable").index
    distinct = identified.loc[preference_order].drop_duplicates("unit").sort_index()
    pupils = distinct[distinct.TREAT.notna()] if drop_unassigned else distinct
    if pupils.empty:
        raise InputError("No pupil of a randomised school has a usable SCHID and ID.")
    dropped_counts = {
        "pupils of schools that were not randomised": len(table) - len(randomised),
        "pupils whose ID is blank, 0 or 999": len(randomised) - len(identified),
        DUPLICATE_ROWS_DESCRIPTION: len(identified) - len(distinct),
        "pupils with no assignment (TREAT = -98)": len(distinct) - len(pupils),
    }
    return pupils, dropped_counts


def _build_units(pupils: pd.DataFrame, requested_columns: list[str]) -> pd.DataFrame:
    """Return the ids, the derived columns, the treatment and the file's `requested_columns`."""
    is_eligible = pupils.TREAT.isin([1, 2])
    units = pd.DataFrame(
        {
            "unit": pupils.unit.astype(int),
            "school": pupils.SCHID.astype(int),
            "school_block": pupils.SCHRB,
            "programme": pupils.SCHTREAT,
            "eligible": is_eligible.astype(float),
            "block": pupils.STRB.where(is_eligible, 0),
            "boy": pupils.GENC,
            "grade": pupils.GRC + FIRST_GRADE,
            "age": _mask_missing_codes(pupils.AGEC_NEW),
            # Seeds were drawn in control schools too, but never invited.
            "treatment": ((pupils.TREAT == 1) & (pupils.SCHTREAT == 1)).astype(float),
        }
    )
    return units.assign(**{name: _parse_requested_column(pupils[name]) for name in requested_columns})


def _mask_missing_codes(numbers: pd.Series) -> pd.Series:
    """Replace the non-negative missing codes by NaN."""
    codes = MISSING_AGE_CODES if numbers.name == "AGEC_NEW" else [MISSING_CODE]
    return numbers.mask(numbers.isin(codes))


def _parse_requested_column(numbers: pd.Series) -> pd.Series:
    values = _mask_missing_codes(numbers)
    if values.isna().all():
        message = f"Column {numbers.name!r} holds no numbers."
        if numbers.name in UNMASKED_COLUMNS:
            message += f" ICPSR masks it; use {UNMASKED_COLUMNS[numbers.name]}."
        raise InputError(message)
    return values


def _build_edges(pupils: pd.DataFrame) -> tuple[pd.DataFrame, int]:
    """Return the weighted edge list, and the number of invalid time-spent nominations.

    Self-loops, duplicates and ids that are not on the roster remain, for `read_experiment` to count.
    """
    time_pairs, invalid_count = _extract_nominations(pupils, TIME_SPENT_COLUMNS)
    friend_pairs, _ = _extract_nominations(pupils, BEST_FRIEND_COLUMNS)
    reciprocated_pairs = friend_pairs[friend_pairs.swaplevel().isin(friend_pairs.append(time_pairs))]
    strong_pairs = reciprocated_pairs.append(reciprocated_pairs.swaplevel())
    # Mutual best friends are tied even without a time-spent nomination.
    is_mutual = friend_pairs.swaplevel().isin(friend_pairs)
    pairs = time_pairs.append(friend_pairs[is_mutual & ~friend_pairs.isin(time_pairs)].unique())
    edges = pairs.to_frame(index=False, name=["source", "target"])
    return edges.assign(weight=np.where(pairs.isin(strong_pairs), 2, 1)), invalid_count


def _extract_nominations(pupils: pd.DataFrame, columns: list[str]) -> tuple[pd.MultiIndex, int]:
    """Return the (source, target) ids in `columns`, and the count of values that are not roster numbers."""
    nominations = pupils.melt(["unit", "SCHID"], columns).dropna()
    valid = nominations[_is_roster_number(nominations.value)]
    sources = valid.unit.astype(int)
    targets = (valid.SCHID * SCHOOL_ID_MULTIPLIER + valid.value).astype(int)
    return pd.MultiIndex.from_arrays([sources, targets], names=[None, None]), len(nominations) - len(valid)
