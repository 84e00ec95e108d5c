"""Scores as tidy rows."""

from collections.abc import Iterable

import pandas as pd

from knockon.checks.scores import Score
from knockon.reporting.result import format_number

NUMERIC_COLUMNS = ["real", "twin", "score", "floor", "limit"]


def build_score_rows(scores: Iterable[Score]) -> pd.DataFrame:
    """Return one row per score, under the documented column names."""
    records = [
        {"section": score.key.section.value, "measure": score.key.label}
        | {name: getattr(score, name) for name in NUMERIC_COLUMNS}
        | {"passed": score.passed}
        for score in scores
    ]
    return pd.DataFrame(records, columns=["section", "measure", *NUMERIC_COLUMNS, "passed"])


def format_score_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with every cell as text. An undefined number is blank."""
    numbers = {name: rows[name].map(format_number).replace("-", "") for name in NUMERIC_COLUMNS}
    return rows.assign(**numbers, passed=rows.passed.map({True: "yes", False: "NO"}))
