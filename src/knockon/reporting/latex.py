"""Formatting a table and its notes as LaTeX that needs only the booktabs package."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

# After the end of a row, an opening bracket or an asterisk would be read as the argument of `\\`.
LATEX_ESCAPES = str.maketrans(
    {symbol: f"\\{symbol}" for symbol in "&%$#_{}"}
    | {
        "\\": r"\textbackslash ",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
    }
)


def escape_latex(text: object) -> str:
    r"""Return one line of LaTeX that typesets `text` literally, without ligatures between hyphens.

    Example:
        >>> print(escape_latex("1--2 50% of a_b"))
        1-{}-2 50\% of a\_b
    """
    escaped = " ".join(str(text).split()).translate(LATEX_ESCAPES)
    escaped = re.sub("-(?=-)", "-{}", escaped)
    # LaTeX ignores the spaces after a command, so the space that follows `\textbackslash` must be explicit.
    return escaped.replace("  ", r"\ ")


def format_table(cells: pd.DataFrame, notes: Sequence[str]) -> str:
    """Return a `tabular`, followed by a paragraph for each note so that no note widens the table."""

    def format_row(row: Iterable[object]) -> str:
        return " & ".join(map(escape_latex, row)) + r" \\"

    column_alignments = "l" * max(len(cells.columns), 1)
    lines = [
        rf"\begin{{tabular}}{{{column_alignments}}}",
        r"\toprule",
        format_row(cells.columns),
        r"\midrule",
        *map(format_row, cells.itertuples(index=False)),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    if notes:
        paragraphs = (rf"{escape_latex(note)}\par" for note in notes)
        lines += [r"\par\smallskip", r"{\footnotesize\raggedright", *paragraphs, "}"]
    return "\n".join(lines) + "\n"
