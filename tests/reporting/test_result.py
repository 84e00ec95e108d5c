import inspect
import io

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.reporting.result import format_number, to_csv

MARKUP_LABEL = r"[50% <b> $\x$"


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("=1+1", "'=1+1"),
        ("@x", "'@x"),
        ("+cmd|a", "'+cmd|a"),
        ("-2+3", "'-2+3"),
        ("-5 to 0", "-5 to 0"),
        ("A+", "A+"),
    ],
)
def test_to_csv_escapes_only_formulas(label, expected):
    table = pd.DataFrame({"=name": [label], "value": -1})
    assert to_csv(table).decode().splitlines() == ["'=name,value", f"{expected},-1"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [(1794.3, "1,794"), (12.345, "12.3"), (-0.012345, "-0.0123"), (0, "0"), (np.nan, "-")],
)
def test_format_number_keeps_three_significant_digits(value, expected):
    assert format_number(value) == expected


@pytest.mark.slow
class TestResultWithMarkupInLabel:
    @pytest.fixture(scope="class")
    @staticmethod
    def result(example_experiment, example_design):
        def estimator(batch):
            return ko.estimators.ESTIMATORS["hajek"](batch)

        estimator.__name__ = MARKUP_LABEL
        return ko.estimate(example_experiment, example_design, estimators=[estimator])

    def test_tidy_returns_copy(self, result):
        rows = result.tidy()
        rows["estimate"] = 0
        assert result.tidy().estimate.ne(0).all()

    def test_to_latex_escapes_label(self, result):
        assert r"{[}50\% \textless{}b\textgreater{} \$\textbackslash x\$" in result.to_latex()

    def test_repr_html_escapes_label(self, result):
        assert "50% &lt;b&gt;" in result._repr_html_()

    def test_to_polars_equals_tidy(self, result):
        assert result.to_polars().to_pandas().equals(result.tidy())

    def test_plot_renders_label_as_text(self, result):
        figure = result.plot()
        # Rendering would raise if matplotlib parsed the label as a formula.
        figure.savefig(io.BytesIO())
        assert [panel.get_title() for panel in figure.axes] == list(result.tidy().contrast)


def assert_has_all_views(result):
    assert len(result.tidy()) == len(result.to_polars()) > 0
    assert result.summary().strip()
    assert "<table" in result._repr_html_()
    latex = result.to_latex()
    assert latex.count(r"\begin{tabular}") == latex.count(r"\end{tabular}") > 0
    assert inspect.signature(result.plot).return_annotation
    assert any(panel.has_data() for panel in result.plot().axes)


@pytest.mark.slow
def test_analysis_results_have_all_views(example_experiment, example_design):
    estimates = ko.estimate(example_experiment, example_design)
    assert_has_all_views(estimates)
    assert_has_all_views(estimates.design_check)
    assert_has_all_views(ko.regress(example_experiment, example_design))
    assert_has_all_views(ko.randomization_test(example_experiment, example_design, reps=99))
    assert_has_all_views(ko.assign(example_experiment, ko.designs.Bernoulli(0.3), rng=0))


@pytest.mark.slow
def test_simulation_results_have_all_views(example_experiment, example_design, twin):
    assert_has_all_views(twin)
    assert_has_all_views(ko.sample(twin, groups=6, rng=0))
    world = ko.worlds.Dilated(example_experiment)
    assert_has_all_views(ko.compare(world, example_design, reps=20, populations=1, rng=0))
