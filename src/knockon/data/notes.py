"""Collecting notes on what the readers repaired, inferred or dropped, so that every result can show them.

Notes are printed in reports, so they contain counts and column names but never a unit's id or value.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from knockon.data.columns import format_values, normalize_name

logger = logging.getLogger(__name__)

MAX_LISTED_COLUMN_COUNT = 12

_columns_by_note: ContextVar[dict[str, list[str]]] = ContextVar("columns_by_note")


def record_note(text: str, column: object = None, log_detail: str = "") -> None:
    """Log a note, and add it to the enclosing `collect_notes` block if there is one.

    Args:
        text: A sentence without its full stop.
        column: The column that it applies to. Equal notes about several columns are merged.
        log_detail: Values that help to find the cause. They are logged, and not collected.
    """
    columns = [] if column is None else [str(column)]
    message = _format_note(text, columns)
    if log_detail:
        message += f" {log_detail}"
    logger.info("%s", message)
    _columns_by_note.get({}).setdefault(text, []).extend(columns)


@contextmanager
def collect_notes(used_columns: Collection[str] = ()) -> Iterator[list[str]]:
    """Yield a list to which the notes recorded in the block are appended when it exits.

    Args:
        used_columns: Listed first in a note about many columns.
    """
    notes: list[str] = []
    columns_by_note: dict[str, list[str]] = {}
    with _columns_by_note.set(columns_by_note):
        yield notes
    used_names = set(map(normalize_name, used_columns))
    for text, columns in columns_by_note.items():
        sorted_columns = sorted(
            dict.fromkeys(columns), key=lambda column: normalize_name(column) not in used_names
        )
        notes.append(_format_note(text, sorted_columns))


def _format_note(text: str, columns: list[str]) -> str:
    return f"{text}, in {format_values(columns, MAX_LISTED_COLUMN_COUNT)}." if columns else f"{text}."
