import numpy as np
import pytest

import knockon as ko
from knockon.io.panels import long_format, partitions
from tests.support.panel_tables import LONG_TABLE, PERIOD_COUNT, REFERENCE_PANEL, assert_same_estimates


@pytest.mark.parametrize("partition_row_count", [100, 10**6])
@pytest.mark.parametrize("id_prefixes", [("u", "U"), ("00", "")])
def test_read_panel_with_id_that_changes_spelling_raises(
    tmp_path, monkeypatch, id_prefixes, partition_row_count
):
    ids = np.where(LONG_TABLE.period < 6, *id_prefixes) + LONG_TABLE.unit.astype(str)
    LONG_TABLE.assign(unit=ids).to_csv(tmp_path / "p.csv", index=False)
    monkeypatch.setattr(partitions, "MAX_PARTITION_ROW_COUNT", partition_row_count)
    with pytest.raises(ko.InputError, match="never share a period"):
        ko.read_panel(tmp_path / "p.csv")


def test_read_panel_keeps_concurrent_ids_that_differ_in_case_distinct():
    table = LONG_TABLE.head(650)
    ids = np.where(table.unit < 30, "u", "U") + (table.unit % 30).astype(str)
    assert_same_estimates(ko.read_panel(table.assign(unit=ids)), ko.read_panel(table))


def test_read_panel_in_several_blocks_gives_same_estimates(monkeypatch):
    monkeypatch.setattr(long_format, "MAX_BLOCK_CELL_COUNT", 25 * PERIOD_COUNT)
    panel = ko.read_panel(LONG_TABLE)
    assert [len(block.treatment) for block in panel.outcomes[0].blocks] == [25, 25, 10]
    assert_same_estimates(panel, REFERENCE_PANEL)
