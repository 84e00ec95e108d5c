"""Reading CSV and other delimited text. Cells remain text until their column's role is known."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import NamedTuple, Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from knockon.data.notes import record_note
from knockon.data.number_formats import DecimalMark, infer_decimal_mark
from knockon.errors import InputError
from knockon.io.formats.base import HEADER_SEARCH_ROW_COUNT, InputFile, find_header

DELIMITERS = ",;\t|"
# The delimiter is inferred from this many leading characters, and the decimal mark from this many columns.
SAMPLE_CHARACTER_COUNT = 20_000
SAMPLE_COLUMN_COUNT = 100
PARSER_BLOCK_BYTES = 1 << 24
MAX_QUOTED_ROW_LENGTH = 60
PAJEK_OR_UCINET_PATTERN = re.compile(rb"(?i)\s*(%.*\s+)*+(\*(vertices|network)\s|dl[\s,]+nr?\s*=)")


class Dialect(NamedTuple):
    """The layout of a delimited file.

    Attributes:
        delimiter: The character between cells. A space stands for any run of whitespace.
        skipped_line_count: The number of lines before the first row of data.
        header: The column names, or None if the file has no header.
        column_count: The number of cells in a complete row.
        has_padding: Whether spaces follow the delimiter, or are the delimiter.
        decimal_mark: The decimal mark that the first rows indicate.
    """

    delimiter: str
    skipped_line_count: int
    header: list[str] | None
    column_count: int
    has_padding: bool
    decimal_mark: DecimalMark

    @classmethod
    def from_lines(
        cls, lines: Iterable[str], expected_columns: Collection[str], is_header_optional: bool = False
    ) -> Self:
        """Infer the dialect from the first of `lines`.

        Args:
            lines: The file's lines, with their line endings.
            expected_columns: Names that locate the header.
            is_header_optional: Whether a file that has none of those names has no header.
        """
        head = list(islice(lines, HEADER_SEARCH_ROW_COUNT))
        delimiter = _infer_delimiter(head)
        rows, line_offsets = _split_rows(head, delimiter)
        row_index, match_count = find_header(rows, expected_columns, is_header_optional)
        first_row = rows[row_index]
        body = [row for row in rows[row_index + 1 :] if row]
        longer_rows = [row for row in body if len(row) > len(first_row)]
        column_count = max(map(len, [first_row, *longer_rows]))
        has_padding = delimiter == " " or any(f'{delimiter} "' in line for line in head)
        sample_cells = (cell for row in body for cell in row[:SAMPLE_COLUMN_COUNT])
        decimal_mark = infer_decimal_mark(sample_cells, delimiter)

        # R writes row names without a cell for them in the header.
        has_row_names = body == longer_rows and any(row[-1].strip() for row in body)
        is_r_matrix = has_row_names and len(first_row) > 2 and len(body) > 2
        if is_header_optional and not match_count and not is_r_matrix:
            return cls(delimiter, line_offsets[row_index], None, column_count, has_padding, decimal_mark)

        header = ["", *first_row] if has_row_names else list(first_row)
        if not any(cell.strip() for row in body for cell in row[len(header) :]):
            # Any further cells come from trailing delimiters.
            header.extend("" for _ in range(len(header), column_count))
        return cls(delimiter, line_offsets[row_index + 1], header, len(header), has_padding, decimal_mark)


def _split_rows(lines: list[str], delimiter: str) -> tuple[list[list[str]], list[int]]:
    """Return each row's cells, and the number of lines before each row and after the last.

    A row spans several lines if a quoted cell contains a line break.
    """
    if delimiter == " ":
        lines = [line.strip() + "\n" for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = []
    line_offsets = [0]
    for row in reader:
        rows.append(row)
        line_offsets.append(reader.line_num)
    return rows, line_offsets


def _infer_delimiter(head: list[str]) -> str:
    lines = [line.strip("\r\n ") for line in head if line.strip() and not line.startswith(("# ", "%"))]
    sample = "\n".join(lines)[:SAMPLE_CHARACTER_COUNT]
    unquoted_text = "".join(sample.split('"')[::2])
    candidates = [delimiter for delimiter in DELIMITERS if delimiter in unquoted_text]
    if not candidates:
        return " " if 2 * unquoted_text.count(" ") > len(lines) else ","
    if len(candidates) == 1:
        return candidates[0]
    import clevercsv

    dialect = clevercsv.Sniffer().sniff(sample, delimiters=candidates)
    return (dialect and dialect.delimiter) or candidates[0]


def read_delimited(
    file: InputFile,
    expected_columns: Collection[str],
    is_selected: Callable[[str], bool],
    is_header_optional: bool,
) -> tuple[pd.DataFrame, list[str]]:
    """Return the selected columns as stripped text, and the names of all columns.

    A file without a header gives all its columns, numbered from zero, and no names.
    """
    content = read_utf8(file)
    with file.wrap_errors("a table", csv.Error):
        dialect = Dialect.from_lines(_open_lines(content), expected_columns, is_header_optional)
    header = dialect.header or []
    indices = [index for index in range(dialect.column_count) if not header or is_selected(header[index])]
    with file.wrap_errors("a regular table", pa.ArrowInvalid, pd.errors.ParserError):
        cells = None if dialect.has_padding else _parse_regular_rows(content, dialect, indices)
        if cells is None:
            cells = _parse_ragged_rows(file, content, dialect, indices)
    stripped_columns = (pc.utf8_trim_whitespace(column) for column in cells.columns)
    columns = [pc.if_else(pc.equal(column, ""), None, column) for column in stripped_columns]
    table = pa.table(columns, cells.column_names).to_pandas()
    table.attrs["decimal_mark"] = dialect.decimal_mark
    if not header:
        return table.set_axis(range(table.shape[1]), axis="columns"), header
    # The parsers return one column even if none is selected.
    table = table.iloc[:, : len(indices)]
    return table.set_axis([header[index] for index in indices], axis="columns"), header


def _open_lines(content: bytearray) -> Iterable[str]:
    return io.TextIOWrapper(pa.BufferReader(content), "utf-8-sig")


def _parse_regular_rows(content: bytearray, dialect: Dialect, column_indices: list[int]) -> pa.Table | None:
    """Parse with Arrow. Return None if a row that is not blank has the wrong number of cells."""
    names = list(map(str, range(dialect.column_count)))
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=names,
                skip_rows=dialect.skipped_line_count,
                use_threads=False,
                block_size=PARSER_BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(f"{DELIMITERS} ") else "skip",
            ),
            pyarrow.csv.ConvertOptions(
                include_columns=[names[index] for index in column_indices or [0]],
                column_types=dict.fromkeys(names, pa.large_string()),
            ),
        )
    except pa.ArrowInvalid:
        return None


def _parse_ragged_rows(
    file: InputFile, content: bytearray, dialect: Dialect, column_indices: list[int]
) -> pa.Table:
    """Parse with pandas, which is slower but accepts runs of spaces and rows without their last cells."""
    delimiter = dialect.delimiter
    header = dialect.header
    lines = list(islice(_open_lines(content), dialect.skipped_line_count, None))
    if header:
        # `read_utf8` appended one line break, so these endings mean that the file had its own.
        if lines and not content.endswith((b"\n\n", b"\r\n")):
            _check_last_row_complete(file, lines[-1].strip(" \n"), header, delimiter)
        column_count = len(header)
        output_indices: Iterable[int] = column_indices or [0]
    else:
        column_count = max(_count_cells(line, delimiter) for line in lines)
        output_indices = range(column_count)

    # A full-width placeholder row makes pandas reject any longer one. The blank lines before it make the line
    # numbers in pandas' errors those of the file.
    blank_lines = "\n" * (dialect.skipped_line_count - 1)
    placeholder_row = delimiter.join("-" * column_count)
    text = "".join([blank_lines, placeholder_row, "\n", *lines])
    table = pd.read_csv(
        io.StringIO(text),
        sep=delimiter.replace(" ", r"\s+"),
        header=None,
        dtype="str",
        keep_default_na=False,
        skipinitialspace=True,
    ).iloc[1:]
    if header and not dialect.has_padding:
        record_note(f"Some rows of {file.path.name} have too few cells. Their last cells are taken as blank")
    return pa.table({str(index): pa.array(table[index], pa.large_string()) for index in output_indices})


def _check_last_row_complete(file: InputFile, line: str, header: list[str], delimiter: str) -> None:
    named_column_count = sum(1 for name in header if name)
    if line and _count_cells(line, delimiter) < named_column_count:
        raise InputError(
            f"{file} seems truncated: it ends in the middle of the row {line[:MAX_QUOTED_ROW_LENGTH]!r}."
        )


def _count_cells(line: str, delimiter: str) -> int:
    return len(line.split(None if delimiter == " " else delimiter))


def read_utf8(file: InputFile) -> bytearray:
    """Return a text file's content as UTF-8, with a line break appended.

    Raises:
        InputError: The file is binary, is empty, or is in an unsupported graph format.
    """
    content = file.read_bytes()
    if b"\0" in content and not content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(
            f"{file} is not a text file, and its suffix is not that of a supported format. "
            "If it is an archive, unpack it."
        )
    if not content.isascii():
        from bs4 import UnicodeDammit

        text = UnicodeDammit(bytes(content), user_encodings=["utf-8", "cp1252"]).unicode_markup
        content = bytearray(text or "", "utf-8")
    if PAJEK_OR_UCINET_PATTERN.match(content):
        raise InputError(f"{file} is in Pajek's or UCINET's format. Export it as GraphML or an edge list.")
    if not content[:SAMPLE_CHARACTER_COUNT].strip(f"{DELIMITERS}\r\n ".encode()):
        raise InputError(f"{file} is empty.")
    content += b"\n"
    return content
