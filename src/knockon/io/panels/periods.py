"""Sorting a panel's periods, which may be numbers, dates in any format, or labels such as "week 3"."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from knockon.data.columns import format_values
from knockon.data.notes import record_note
from knockon.data.panel import check_period_count
from knockon.data.values import infer_column_values
from knockon.errors import InputError
from knockon.numerics.arrays import Floats, Ints

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86_400
WORKDAYS_PER_WEEK = 5
QUARTERS_PER_YEAR = 4
MONTHS_PER_YEAR = 12
# The seasonal period, by the seconds between consecutive periods.
SEASON_BY_INTERVAL = {
    SECONDS_PER_HOUR: 24,
    SECONDS_PER_DAY: 7,
    30 * SECONDS_PER_DAY: MONTHS_PER_YEAR,
    91 * SECONDS_PER_DAY: QUARTERS_PER_YEAR,
}
INTERVAL_RELATIVE_TOLERANCE = 0.1
# Periods are evenly spaced if the longest interval is at most this multiple of the shortest.
MAX_EVEN_INTERVAL_RATIO = 1.2
# An interval over this multiple of the median suggests a counter that wrapped, such as week 52 to week 1.
MAX_INTERVAL_TO_MEDIAN_RATIO = 10

# The `format` for `pd.to_datetime`, by a pattern that every label must match.
DATE_FORMAT_BY_PATTERN = {
    r"(19|20)\d{6}": "%Y%m%d",
    r"[A-Za-z]{3}-\d\d": "%b-%y",
    r"\d{4}[-/.]\d\d?[-/.]\d.*|(?i:.*(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d.*)": "mixed",
    r"\d{4}[- ][A-Za-z]{3,9}": "mixed",
}
YEAR_MONTH_PATTERN = r"(19|20)\d{4}"
# Both capture three numeric fields and a time of day, which is empty in the second.
DELIMITED_DATE_PATTERN = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b(.*)$"
COMPACT_DATE_PATTERN = r"(\d\d)(\d\d)(\d+)()"
# The indices of the year, month and day among those fields, for MDY, DMY and YMD.
FIELD_ORDERS = ((2, 0, 1), (2, 1, 0), (0, 1, 2))
TIME_FIELD = 3
SIGNED_INTEGER_PATTERN = r"(?:(?<!\w)-)?\d+"


class PeriodOrder(NamedTuple):
    """The chronological order of a column's distinct values.

    Attributes:
        labels: The periods in order. Equivalent values, such as 1 and 1.0, are one period.
        indices: Each value's index in `labels`.
        season: The seasonal period that the calendar suggests, or None.
    """

    labels: pd.Index
    indices: Ints
    season: int | None


def order_periods(values: pd.Series) -> PeriodOrder:
    """Sort the distinct values of a period column, or raise an `InputError` if their order is ambiguous."""
    if values.isna().any():
        raise InputError(f"Column {values.name!r} is blank in some rows.")
    check_period_count(len(values))
    is_datetime = pd.api.types.infer_dtype(values) in ("date", "datetime", "datetime64", "period")
    parsed = values if is_datetime else infer_column_values(values)
    numbers = None
    if is_numeric_dtype(parsed):
        numbers = parsed.to_numpy(float, na_value=np.nan)
        values = parsed.astype(int) if (parsed.astype(float) % 1 == 0).all() else parsed
    sort_keys, season = _compute_sort_keys(values.astype("str").str.strip(), numbers)

    _, first_indices, indices = np.unique(sort_keys, return_index=True, return_inverse=True)
    check_period_count(len(first_indices))
    labels = pd.Index(values.iloc[first_indices])
    if season != WORKDAYS_PER_WEEK:
        _check_spacing(sort_keys[first_indices], labels)
    return PeriodOrder(labels, indices, season)


def _compute_sort_keys(text: pd.Series, numbers: Floats | None) -> tuple[Floats, int | None]:
    """Return a number for each period that increases with time, and the seasonal period.

    Args:
        text: The periods as text.
        numbers: The periods as numbers, if they are numeric. Numbers such as 20240125 are still dates.
    """
    timestamps = _parse_dates(text)
    if timestamps is None:
        timestamps = _parse_compact_dates(text)
    if timestamps is not None:
        return timestamps, _infer_season(np.diff(np.unique(timestamps)))
    if numbers is not None and not text.str.fullmatch(YEAR_MONTH_PATTERN).all():
        return numbers, None
    return _parse_numbered_labels(text.str.replace(r"^(\d{4})(\d\d)$", r"\1-\2", regex=True))


def _check_spacing(sorted_keys: Floats, labels: pd.Index) -> None:
    """Record a note if the periods are unevenly spaced, or raise if that suggests a wrong order."""
    intervals = np.diff(sorted_keys)
    if _is_evenly_spaced(intervals):
        return
    if intervals.max() > MAX_INTERVAL_TO_MEDIAN_RATIO * np.median(intervals) or (sorted_keys % 1).any():
        index = intervals.argmax()
        raise InputError(
            f"Period {labels[index + 1]} comes so long after {labels[index]} that the order is in doubt. "
            "Number the periods 1, 2, 3, or write YYYY-MM-DD."
        )
    record_note("The periods are unevenly spaced, but are taken to follow one another")


def _is_evenly_spaced(intervals: Floats) -> bool:
    return bool(intervals.max(initial=0) <= MAX_EVEN_INTERVAL_RATIO * intervals.min(initial=np.inf))


def _infer_season(intervals: Floats) -> int | None:
    """Return the seasonal period that the seconds between consecutive dates suggest."""
    if set(intervals) == {SECONDS_PER_DAY, 3 * SECONDS_PER_DAY}:
        return WORKDAYS_PER_WEEK
    for interval, season in SEASON_BY_INTERVAL.items():
        if (abs(intervals / interval - 1) < INTERVAL_RELATIVE_TOLERANCE).all():
            return season
    return None


def _parse_timestamps(text: pd.Series, date_format: str) -> Floats | None:
    """Return the seconds since the earliest date, or None unless every value is a date."""
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    if dates.isna().any():
        return None
    return (dates - dates.min()).dt.total_seconds().to_numpy()


def _parse_dates(text: pd.Series) -> Floats | None:
    """Return the timestamps of dates such as 25/12/2023, 2023-12-25 or Dec 2023, or None for other text."""
    fields = text.str.extract(DELIMITED_DATE_PATTERN)
    if fields[0].isna().any():
        for pattern, date_format in DATE_FORMAT_BY_PATTERN.items():
            if text.str.fullmatch(pattern).all():
                return _parse_timestamps(text, date_format)
        return None
    timestamps = _parse_date_fields(fields, text)
    if timestamps is None:
        raise InputError(f"Column {text.name!r} has dates that cannot be read, among {format_values(text)}.")
    return timestamps


def _parse_compact_dates(text: pd.Series) -> Floats | None:
    """Return the timestamps of dates such as 25122023 or 251223, which may have lost a leading zero."""
    if text.str.fullmatch(r"\d{3,4}(19|20)\d\d").all():
        digit_count = 8
    elif text.str.fullmatch(r"\d{5,6}").all() and not text.str.fullmatch(YEAR_MONTH_PATTERN).all():
        # Consecutive integers are a counter.
        if set(np.diff(np.unique(text.astype(int)))) == {1}:
            return None
        digit_count = 6
    else:
        return None
    fields = text.str.zfill(digit_count).str.extract(COMPACT_DATE_PATTERN).fillna("")
    return _parse_date_fields(fields, text)


def _parse_date_fields(fields: pd.DataFrame, text: pd.Series) -> Floats | None:
    """Return timestamps under the most plausible order of year, month and day, or None if none is valid.

    Orders that give evenly spaced dates are preferred, and then the one with the shortest span.

    Args:
        fields: The three numeric fields and the time of day, as text.
        text: The original dates, for the error if the plausible orders sort them differently.
    """
    candidates: list[Floats] = []
    for year_field, month_field, day_field in FIELD_ORDERS:
        years = fields[year_field].str.pad(3, fillchar="0").str.pad(4, fillchar="2")
        months = fields[month_field]
        iso_dates = years + "-" + months + "-" + fields[day_field] + fields[TIME_FIELD]
        timestamps = _parse_timestamps(iso_dates, "mixed")
        # pandas swaps the day and the month if the month is out of range.
        if timestamps is not None and months.astype(int).max() <= MONTHS_PER_YEAR:
            candidates.append(timestamps)
    if not candidates:
        return None
    evenly_spaced = [keys for keys in candidates if _is_evenly_spaced(np.diff(np.unique(keys)))]
    candidates = evenly_spaced or candidates
    if any((keys.argsort() != candidates[0].argsort()).any() for keys in candidates):
        raise InputError(
            f"Dates such as {format_values(text)} may have the day or month first. Write YYYY-MM-DD."
        )
    return min(candidates, key=np.max)


def _parse_numbered_labels(text: pd.Series) -> tuple[Floats, int | None]:
    """Return sort keys and the season for labels that differ only in their numbers, such as "Q3-21"."""
    templates = text.str.replace(SIGNED_INTEGER_PATTERN, "0", regex=True).str.casefold()
    if templates.nunique() == 1:
        counters = np.array(text.str.findall(SIGNED_INTEGER_PATTERN).tolist(), dtype=float)
        counters = counters[:, np.ptp(counters, axis=0) > 0]
        if counters.shape[1] == 1:
            return counters[:, 0], None
        if counters.shape[1] == 2:
            rankings = (_rank_nested_counters(counters), _rank_nested_counters(counters[:, ::-1]))
            valid_rankings = [ranking for ranking in rankings if ranking is not None]
            if len(valid_rankings) == 1:
                return valid_rankings[0]
    raise InputError(f"Cannot order the periods {format_values(text)}. Give numbers, or dates as YYYY-MM-DD.")


def _rank_nested_counters(counters: Floats) -> tuple[Floats, int | None] | None:
    """Return the ranks and the season of (major, minor) pairs, shape (T, 2), such as (year, quarter).

    The result is None unless the minor counter restarts whenever the major one increases.
    """
    sorted_pairs, ranks = np.unique(counters, axis=0, return_inverse=True)
    major, minor = sorted_pairs.T
    cycle_ends = np.flatnonzero(np.diff(major))
    if not ((minor[cycle_ends + 1] <= 1).all() and (minor[cycle_ends] > 1).all()):
        return None
    season = int(minor.max()) if minor.max() in (QUARTERS_PER_YEAR, MONTHS_PER_YEAR) else None
    return ranks.astype(float), season
