"""Each dialect of a table must give the same experiment."""

import csv
import gzip

import pytest

import knockon as ko
from tests.support.unit_tables import (
    REFERENCE_UNITS,
    SMALL_UNITS_CSV,
    assert_experiments_equal,
    assert_reference_units,
    format_csv,
    read_small_experiment,
)

SMALL_TABLE_VARIANTS = {
    "tabs": SMALL_UNITS_CSV.replace(",", "\t"),
    "semicolons and decimal commas": SMALL_UNITS_CSV.replace(",", ";").replace(".", ","),
    "title": "Pupils, spring term\n\n" + SMALL_UNITS_CSV,
    "empty rows": SMALL_UNITS_CSV.replace("\n7,", "\n,,,,,\n\n7,") + ",,\n",
    "upper case": SMALL_UNITS_CSV.replace("unit,group,age", " UNIT , Group ,Age"),
    "crlf": SMALL_UNITS_CSV.replace("\n", "\r\n"),
    "cr": SMALL_UNITS_CSV.replace("\n", "\r"),
    "bom": SMALL_UNITS_CSV.encode("utf-8-sig"),
    "utf-16": SMALL_UNITS_CSV.encode("utf-16"),
    "cp1252": SMALL_UNITS_CSV.encode("cp1252"),
    "NA": SMALL_UNITS_CSV.replace(",,", ",NA,").replace(",\n", ",NA\n"),
    "shuffled": "\n".join(SMALL_UNITS_CSV.splitlines()[index] for index in (0, 3, 1, 4, 2)),
    "float ids": SMALL_UNITS_CSV.replace("1001,", "1001.0,"),
}


@pytest.mark.parametrize("variant", SMALL_TABLE_VARIANTS)
def test_read_delimited_variant_with_ties_matches_plain_csv(tmp_path, variant):
    actual = read_small_experiment(tmp_path, SMALL_TABLE_VARIANTS[variant])
    assert_experiments_equal(actual, read_small_experiment(tmp_path))


def test_read_delimited_gzip_with_ties_matches_plain_csv(tmp_path):
    content = gzip.compress(SMALL_UNITS_CSV.encode())
    actual = read_small_experiment(tmp_path, content, units_name="units.csv.gz")
    assert_experiments_equal(actual, read_small_experiment(tmp_path))


def format_outcome(thousands_separator, decimal_mark):
    translation = str.maketrans(",.", thousands_separator + decimal_mark)
    outcome = REFERENCE_UNITS.outcome.map(
        lambda value: f"{value:,}".translate(translation), na_action="ignore"
    )
    return REFERENCE_UNITS.assign(outcome=outcome)


R_OPTIONS = {"index_label": False, "na_rep": "NA", "quoting": csv.QUOTE_NONNUMERIC}
MISSING_MARKERS = ("None", "n.a.", "-", "#NULL!", ".a", "\\N")
DIALECTS = {
    "pipes": format_csv(sep="|"),
    "Excel's sep= line": "sep=;\n" + format_csv(sep=";", decimal=","),
    "tabs and decimal commas": format_csv(sep="\t", decimal=","),
    "quoted decimal commas": format_csv(decimal=","),
    "English thousands": format_csv(format_outcome(",", ".")),
    "German thousands": format_csv(format_outcome(".", ","), sep=";"),
    "French thousands": format_csv(format_outcome("\u202f", ","), sep=";"),
    "Unicode minus": format_csv().replace("-", "\u2212"),
    "title with delimiters": 'Pupils; spring, 2012\n"Collected\nby hand"\n\n' + format_csv(),
    "comments": "# unit: a pupil\n# made by a script, in 2012\n" + format_csv(),
    "pandas index": REFERENCE_UNITS.to_csv(),
    "R row names with tabs": REFERENCE_UNITS.to_csv(sep="\t", **R_OPTIONS),
    "R row names with spaces": REFERENCE_UNITS.to_csv(sep=" ", **R_OPTIONS),
    "id in scientific notation": format_csv().replace("100000,", "1e+05,"),
    "trailing delimiters": format_csv().replace("\n", ",\n"),
    "trailing delimiters except in header": format_csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing blanks omitted": format_csv().replace(",\n", "\n"),
    "spaces before quotes": format_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "space as blank": format_csv(quoting=csv.QUOTE_ALL, na_rep=" "),
    "footer": format_csv() + "Total,,200,6,30000\n\nSource: a survey\n",
    "group in upper case": format_csv().replace("Lima Sur", "LIMA SUR", 2),
    "padded names": format_csv().replace("unit,group", "\u00a0UNIT\u00a0, Group  "),
    **{f"missing as {marker}": format_csv(na_rep=marker) for marker in MISSING_MARKERS},
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_read_delimited_dialect_matches_frame(tmp_path, dialect):
    (tmp_path / "units.txt").write_text(DIALECTS[dialect])
    assert_reference_units(ko.read_experiment(tmp_path / "units.txt"))


def test_read_utf8_with_zip_archive_raises_without_logging(tmp_path, caplog):
    REFERENCE_UNITS.to_csv(tmp_path / "a.csv.zip")
    with pytest.raises(ko.InputError, match="unpack it"):
        ko.read_experiment(tmp_path / "a.csv.zip")
    assert not caplog.text
