"""What all formats share: addressing a file or a member of one, opening it, and locating its header."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from knockon.data.columns import MAX_LISTED_NAME_COUNT, find_column, format_values, normalize_name
from knockon.errors import InputError

# The size after decompression.
MAX_FILE_BYTES = 2 * 10**9
MAX_TABLE_CELL_COUNT = 500_000_000
READ_CHUNK_BYTES = 1 << 24
HEADER_SEARCH_ROW_COUNT = 50
COMMENT_PREFIXES = ("#", "%")
OPENER_BY_SUFFIX: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zst": zstd.open}
IO_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError)


@dataclass(frozen=True)
class InputFile:
    """A possibly compressed file.

    Attributes:
        path: The file's path.
        member: The sheet or R object that the user named, as in `book.xlsx:Pupils`, or None.
    """

    path: Path
    member: str | None = None

    @classmethod
    def from_source(cls, source: object) -> Self | None:
        """Return the file that `source` names, or None if it is not a path."""
        if not isinstance(source, str | os.PathLike):
            return None
        path = Path(source).expanduser()
        file_name, _, member = path.name.rpartition(":")
        if file_name and not path.exists() and path.with_name(file_name).is_file():
            return cls(path.with_name(file_name), member)
        return cls(path)

    def __str__(self) -> str:
        return str(self.path)

    @property
    def is_compressed(self) -> bool:
        return self.path.suffix.lower() in OPENER_BY_SUFFIX

    @property
    def suffix(self) -> str:
        """The format's suffix in lower case: ".csv" for both `a.CSV` and `a.csv.gz`."""
        return Path(self.path.stem if self.is_compressed else self.path).suffix.lower()

    def open(self) -> IO[bytes]:
        """Return a stream of the decompressed content."""
        opener = OPENER_BY_SUFFIX.get(self.path.suffix.lower(), open)
        return opener(self.path, "rb")

    def read_bytes(self) -> bytearray:
        """Return the decompressed content, or raise an `InputError` once it exceeds `MAX_FILE_BYTES`."""
        content = bytearray()
        with self.wrap_errors(), self.open() as stream:
            while chunk := stream.read(READ_CHUNK_BYTES):
                content += chunk
                if max(len(content), self.path.stat().st_size) > MAX_FILE_BYTES:
                    raise InputError(
                        f"{self} exceeds the limit of {MAX_FILE_BYTES / 1e9:g} GB. Save it as Parquet."
                    )
        return content

    @contextmanager
    def wrap_errors(self, format_name: str = "", *error_types: type[Exception]) -> Iterator[None]:
        """Convert I/O errors, and a parser's errors, into an `InputError` that names the file.

        Args:
            format_name: Completes "Cannot read FILE as ...".
            *error_types: The exceptions that the parser raises for a malformed file.
        """
        error_types += IO_ERRORS
        try:
            yield
        except InputError, MemoryError:
            raise
        except error_types as error:
            subject = f"{self} as {format_name}" if format_name else str(self)
            cause = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
            raise InputError(f"Cannot read {subject}: {cause}.") from error

    def select_member(self, scores: Mapping[str, float], member_type: str) -> str:
        """Return the member that the user named, or else the only one with the highest score.

        Args:
            scores: How well each member, by name, matches the expected columns.
            member_type: "sheet" or "object", for error messages.
        """
        if self.member is not None:
            if name := find_column(self.member, scores):
                return name
            names = format_values(scores, MAX_LISTED_NAME_COUNT)
            raise InputError(f"{self} has no {member_type} {self.member!r}, only {names}.")
        if not scores:
            raise InputError(f"{self} is empty.")
        max_score = max(scores.values())
        best_names = [name for name, score in scores.items() if score == max_score]
        if len(best_names) > 1:
            names = format_values(best_names, MAX_LISTED_NAME_COUNT)
            raise InputError(f"{self} has the {member_type}s {names}. Name one, as {self}:{best_names[0]}.")
        return best_names[0]

    def check_cell_limit(self, row_count: int, column_count: int, limit: int | None = None) -> None:
        """Raise an `InputError` if a table has more cells than `limit`, by default `MAX_TABLE_CELL_COUNT`."""
        limit = limit or MAX_TABLE_CELL_COUNT
        if row_count * column_count > limit:
            raise InputError(
                f"{self} has {row_count:,} rows of {column_count:,} columns, and the limit is "
                f"{limit:,} cells."
            )


class LabelledMatrix(NamedTuple):
    """A dense or sparse matrix, with its row and column labels if it has any."""

    values: Any
    row_labels: Any = None
    column_labels: Any = None


class HeaderMatch(NamedTuple):
    """The index of the row where a table starts, and the number of expected column names in that row."""

    row_index: int
    match_count: int


def find_header(
    rows: Sequence[Sequence[str]], expected_columns: Collection[str], is_optional: bool
) -> HeaderMatch:
    """Return the first row with the most expected names or, if none has any, the first that is not a title.

    Args:
        rows: The cells of the file's first rows. At least one row is not empty.
        expected_columns: Names that the header may contain.
        is_optional: Whether the file may have no header, in which case a short row of ids is not a title.
    """
    expected_names = set(map(normalize_name, expected_columns))
    match_counts = [len(expected_names & set(map(normalize_name, row))) for row in rows]

    # Of equally frequent widths, the one nearest the end is that of the data.
    modal_width, _ = Counter(len(row) for row in reversed(rows) if row).most_common(1)[0]
    filled_rows = [[cell.strip() for cell in row if cell.strip()] for row in rows]
    filled_rows = [[] if _is_comment(row, modal_width) else row for row in filled_rows]
    max_width = max(map(len, filled_rows))
    is_table_row = [2 * len(row) > max_width or (is_optional and _are_ids(row)) for row in filled_rows]

    row_index = max(range(len(rows)), key=lambda index: (match_counts[index], is_table_row[index], -index))
    return HeaderMatch(row_index, match_counts[row_index])


def _is_comment(cells: list[str], table_width: int) -> bool:
    return bool(cells) and cells[0].startswith(COMMENT_PREFIXES) and len(cells) != table_width


def _are_ids(cells: list[str]) -> bool:
    """Return whether a row starts with an integer, or has several cells and no spaces."""
    if not cells:
        return False
    return cells[0].isdigit() or (len(cells) > 1 and " " not in "".join(cells))
