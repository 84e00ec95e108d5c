import pytest
import xlsxwriter

import knockon as ko
from knockon.io.formats import workbooks
from tests.support.unit_tables import REFERENCE_UNITS, assert_reference_units, list_rows, write_workbook


@pytest.fixture
def two_wave_path(tmp_path):
    return write_workbook(
        tmp_path / "a.xlsx", Baseline=list_rows(REFERENCE_UNITS.head()), Endline=list_rows(REFERENCE_UNITS)
    )


def test_read_workbook_selects_sheet_by_expected_columns(tmp_path):
    edges = [["source", "target"], [99_990, 99_991]]
    path = write_workbook(tmp_path / "a.xlsx", Ties=edges, Pupils=list_rows(REFERENCE_UNITS))
    assert ko.read_experiment(path, path).edges().to_numpy().tolist() == [["99990", "99991"]]


def test_read_workbook_selects_named_sheet(two_wave_path):
    assert_reference_units(ko.read_experiment(f"{two_wave_path}:endline"))


def test_read_workbook_with_equally_matching_sheets_raises(two_wave_path):
    with pytest.raises(ko.InputError, match=r"sheets 'Baseline', 'Endline'\. Name one"):
        ko.read_experiment(two_wave_path)


def test_read_workbook_with_unknown_sheet_raises(two_wave_path):
    with pytest.raises(ko.InputError, match="no sheet 'Midline'"):
        ko.read_experiment(f"{two_wave_path}:Midline")


def test_read_workbook_applies_cell_limit_to_selected_sheet(two_wave_path, monkeypatch):
    monkeypatch.setattr(workbooks, "MAX_SHEET_CELL_COUNT", 100)
    assert len(ko.read_experiment(f"{two_wave_path}:Baseline").network) == 5
    with pytest.raises(ko.InputError, match="25 rows of 5 columns, and the limit is 100 cells"):
        ko.read_experiment(f"{two_wave_path}:Endline")


def test_read_workbook_handles_merged_cells_errors_and_numbers_as_text(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["unit", "group", "outcome"], ["007", None, "2.5"], [8], [9, 2, 4]], 1):
            sheet.write_row(index, 0, row)
        sheet.merge_range("B3:B4", 1)
        sheet.write_formula("C4", "=1/0", None, "#DIV/0!")
    units = ko.read_experiment(tmp_path / "a.xlsx").units().fillna(0)
    assert units.to_numpy().tolist() == [["8", "1", 0], ["9", "2", 4], ["007", "1", 2.5]]
