"""User-defined estimators in the replication loop."""

import json

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.cli import main
from knockon.designs import Bernoulli
from knockon.estimators import ESTIMATORS
from knockon.worlds import Dilated
from tests.support.oracles import build_experiment, draw_adjacency

ESTIMATOR_SOURCE = """
import numpy as np

def neyman(treatment, outcome):
    arms = outcome[treatment], outcome[~treatment]
    return arms[0].mean() - arms[1].mean(), np.sqrt(sum(arm.var(ddof=1) / len(arm) for arm in arms))

def broken(treatment, outcome):
    return print("about to fail") or 1 / 0
"""


@pytest.mark.slow
def test_compare_exception_fails_only_its_estimator_and_replication():
    def unreliable(batch):
        if batch.treatment[:, 0].any():
            raise ZeroDivisionError("the first unit is treated")
        return ESTIMATORS["hajek"](batch)

    options = {"size": 300, "reps": 200, "exposure": "any", "rng": 0}
    comparison = ko.compare(Dilated(), Bernoulli(0.25), estimators=["hajek", unreliable], **options)
    expected = ko.compare(Dilated(), Bernoulli(0.25), estimators=["hajek"], **options).tidy()

    rows = comparison.tidy().set_index("estimator")
    pd.testing.assert_frame_equal(rows.loc["hajek"], expected.set_index("estimator"))
    assert rows.loc["unreliable"].failures.between(30, 70).all()
    assert not rows.loc["unreliable"].recommended.any()
    assert "unreliable raised ZeroDivisionError: the first unit is treated" in comparison.summary()


def direct_only(treatment, outcome):
    return {"direct": (outcome[treatment].mean(), 1.0)}


def compare_briefly(*estimators):
    return ko.compare(
        Dilated(), Bernoulli(0.3), estimators=estimators, size=100, reps=4, populations=2, rng=0
    )


def test_compare_partial_estimator_has_rows_only_for_its_contrasts():
    comparison = compare_briefly("ols", direct_only)
    rows = comparison.tidy().set_index("estimator")
    assert rows.loc["direct-only", ["contrast", "failures"]].tolist() == ["direct", 0]
    assert len(rows.loc["ols"]) == 5
    assert "direct-only is left out of average-direct, spillover, both and global" in comparison.summary()


def test_compare_drops_contrasts_that_no_estimator_reports():
    assert compare_briefly(direct_only).tidy().contrast.tolist() == ["direct"]


def test_compare_fixed_network_builds_one_analysis_for_all_populations():
    analyses = set()

    def record_analysis(batch):
        analyses.add(batch.analysis)
        return ESTIMATORS["hajek"](batch)

    world = Dilated(build_experiment(draw_adjacency(100, 3, np.random.default_rng(0))))
    runs = ko.compare(world, Bernoulli(0.3), estimators=[record_analysis], reps=20, rng=0, jobs=1).runs()
    assert len(analyses) == 1
    assert runs.groupby("population").truth.first().nunique() == 10


@pytest.mark.slow
def test_compare_command_runs_functions_from_file(tmp_path, capsys):
    source_path = tmp_path / "custom.py"
    source_path.write_text(ESTIMATOR_SOURCE)
    estimators = f"difference-in-means,{source_path}:neyman,{source_path}:broken"
    command = "compare --world dilated --design bernoulli,blocked --p 0.2,0.5 --groups 8 --reps 20 --json"
    assert main([*command.split(), "--estimators", estimators, "-o", str(tmp_path / "out")]) == 0
    output = capsys.readouterr()
    records = json.loads(output.out)
    assert json.loads((tmp_path / "out" / "compare.json").read_text()) == records

    rows = pd.DataFrame(records).query("contrast == 'average-direct'").set_index("estimator")
    expected_labels = [[kind, p] for kind in ("bernoulli", "blocked") for p in (0.2, 0.5)]
    assert rows.loc["neyman", ["design", "p"]].values.tolist() == expected_labels
    assert rows.rmse["neyman"].tolist() == pytest.approx(rows.rmse["difference-in-means"].tolist())
    # Under a blocked design, the built-in estimator uses the blocked standard error.
    std_errors = rows.query("design == 'bernoulli'").mean_std_error
    assert std_errors["neyman"].tolist() == pytest.approx(std_errors["difference-in-means"].tolist())
    assert (rows.failures["broken"] == 20).all()
    assert "custom.py, line 9: ZeroDivisionError" in output.err


@pytest.fixture(scope="module")
def dilated_experiment():
    return ko.sample(Dilated(), Bernoulli(0.3), rng=0).experiment


def test_estimate_function_receives_network_and_names_its_contrast(dilated_experiment):
    def connected_mean(treatment, outcome, network):
        return {"spillover": (outcome[network.degree > 0].mean(), 2.0)}

    rows = ko.estimate(dilated_experiment, Bernoulli(0.3), estimators=[connected_mean]).tidy()
    rows = rows.dropna(subset="estimate")
    expected_estimate = dilated_experiment.outcome[dilated_experiment.network.degree > 0].mean()
    assert rows[["contrast", "estimate", "std_error"]].values.tolist() == [
        ["spillover", expected_estimate, 2]
    ]


def test_estimate_function_without_standard_error_raises(dilated_experiment):
    with pytest.raises(ko.InputError, match="must return"):
        ko.estimate(dilated_experiment, Bernoulli(0.3), estimators=[lambda treatment, outcome: 1.0])


def test_estimate_does_not_evaluate_function_annotations(example_experiment, example_design):
    def annotated(treatment: NotImported, outcome):  # noqa: F821
        return 3.0, 1.0

    assert ko.estimate(example_experiment, example_design, estimators=[annotated]).tidy().estimate[0] == 3
