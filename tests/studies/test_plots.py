import io

import pandas as pd
import pytest

from knockon.studies import plots

pytestmark = pytest.mark.slow

# These labels are invalid as matplotlib formulas, and there are more than fit in one row of panels.
CONTRASTS = [f"<b>${index}^$" for index in range(7)]


@pytest.fixture(scope="module")
def truncated_figure():
    keys = pd.MultiIndex.from_product([range(3), CONTRASTS], names=["scenario", "contrast"])
    rows = keys.to_frame(index=False).assign(
        estimator="$_$", mix=r"$\x$", rmse=1.0, recommended=True, valid=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "MAX_SCENARIO_COUNT", 2)
        return plots.plot_scenarios(rows, ["mix"])


def test_plot_scenarios_renders_every_contrast_as_text(truncated_figure):
    truncated_figure.savefig(io.BytesIO(), format="svg")
    assert [panel.get_title() for panel in truncated_figure.axes] == CONTRASTS


def test_plot_scenarios_too_many_scenarios_reports_truncation(truncated_figure):
    assert "first 2 of 3 scenarios" in truncated_figure.legends[0].get_title().get_text()
