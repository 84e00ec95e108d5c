"""Escaping labels that a spreadsheet would run as formulas, and the inverse for reading them back.

A formula is prefixed with an apostrophe. A formula that already has leading apostrophes gets one more, which
makes the escaping reversible.
"""

import pandas as pd

# The start of a label that a spreadsheet would evaluate. It does not match "-5" or "-5 to 0".
FORMULA_PATTERN = r"(?s:[=@]|[+-](?:[^\d.]|.*[(!|]|[\w.$]+[-+*/&^]\S))"


def escape_formulas(labels: pd.Series) -> pd.Series:
    """Prefix an apostrophe to each label that a spreadsheet would evaluate.

    Example:
        >>> escape_formulas(pd.Series(["@ana", "'@ana", "'tis", "-5"])).tolist()
        ["'@ana", "''@ana", "'tis", '-5']
    """
    return labels.str.replace(f"^('*{FORMULA_PATTERN})", r"'\1", regex=True)


def unescape_formulas(labels: pd.Series) -> pd.Series:
    """Invert `escape_formulas`. If any label is an unescaped formula, the labels are returned unchanged."""
    if (
        labels.dtype != "str"
        or not labels.str.startswith("'").any()
        or labels.str.match(FORMULA_PATTERN).any()
    ):
        return labels
    return labels.str.replace(f"^'('*{FORMULA_PATTERN})", r"\1", regex=True)
