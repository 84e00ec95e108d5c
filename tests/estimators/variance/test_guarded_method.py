"""The coverage of the default interval, and its fallbacks, by simulation."""

from dataclasses import dataclass

import numpy as np
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, GraphCluster, TwoStage
from knockon.estimators import ESTIMATORS, Analysis, Batch
from tests.support.estimator_data import WEIGHTING_ESTIMATORS, build_analysis, compute_coverage, stack_rows
from tests.support.oracles import build_experiment, draw_adjacency, estimate_rows


@dataclass(frozen=True)
class SkewedWorld(ko.worlds.World):
    """Lognormal outcomes that rise with degree, on a network with heavy-tailed degrees."""

    unit_count: int

    def describe(self):
        return "skewed outcomes"

    def draw(self, scale, rng):
        degree_weights = 1 + rng.pareto(1.5, self.unit_count)
        tie_probabilities = (
            3 * np.outer(degree_weights, degree_weights) / degree_weights.mean() / degree_weights.sum()
        )
        adjacency = np.triu(rng.random(tie_probabilities.shape) < tie_probabilities, 1)
        data = build_experiment(adjacency, "undirected", group=np.arange(self.unit_count) // 5)
        baseline = np.exp(0.3 * np.log1p(data.network.degree) + rng.normal(size=self.unit_count))

        def compute_outcome(treatment):
            return baseline * (1 + 0.5 * treatment + 0.3 * (data.network.count_neighbours(treatment) > 0))

        return ko.worlds.Population(data, compute_outcome)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("design", "unit_count", "exposure"),
    [
        (Bernoulli(0.3), 60, "any"),
        (Complete(0.3), 60, "any"),
        (Complete(0.4), 150, "at-least:2"),
        (Cluster(0.5), 150, "any"),
        (GraphCluster(0.5, size=5), 150, "any"),
        (TwoStage([0.2, 0.6]), 150, "any"),
    ],
    ids=str,
)
def test_default_interval_small_skewed_sample_has_nominal_coverage(design, unit_count, exposure):
    comparison = ko.compare(
        SkewedWorld(unit_count),
        design,
        exposure=exposure,
        estimators=WEIGHTING_ESTIMATORS,
        reps=1200,
        populations=4,
        rng=0,
    )
    runs = comparison.runs().query("contrast != 'global'")
    # With an empty arm, Horvitz-Thompson has an estimate but no interval.
    needs_interval = runs.estimate.notna() & (runs.estimator != "horvitz-thompson")
    runs = runs[needs_interval | runs.std_error.notna()]
    is_covered = (runs.conf_low <= runs.truth) & (runs.truth <= runs.conf_high)
    assert (runs.conf_high > runs.conf_low).all()
    assert is_covered.groupby([runs.contrast, runs.estimator]).mean().min() > 0.925


@pytest.mark.slow
def test_default_interval_simulated_probabilities_has_nominal_coverage():
    def compute_exposure(network, treatment):
        return 2 * treatment + (network.count_neighbours(treatment) > 0)

    rng = np.random.default_rng(2)
    network = build_experiment(draw_adjacency(600, 2, rng), "undirected").network
    lottery = Complete(0.15).lottery(network)
    analysis = Analysis.from_options(
        network, lottery, lottery.eligible, exposure=compute_exposure, contrasts=["3 - 0", "global"]
    )
    outcomes = np.tile(rng.normal(100, 1, 600), (500, 1))  # treatment has no effect
    rows = list(ESTIMATORS["horvitz-thompson"](Batch(analysis, lottery.draw(500, rng), outcomes)))
    assert min(compute_coverage(row, 0) for row in rows) > 0.95


def test_default_interval_constant_arms_has_positive_width():
    rng = np.random.default_rng(0)
    treatment = rng.permutation(80) < 20
    data = build_experiment(draw_adjacency(80, 2, rng), treatment=treatment, outcome=treatment.astype(float))
    rows = estimate_rows(data, Complete(), exposure="any").loc[WEIGHTING_ESTIMATORS]
    assert (rows.conf_high - rows.conf_low > 0.01).all()


def test_default_interval_negative_textbook_variance_has_positive_width():
    data = build_experiment(draw_adjacency(30, 2, np.random.default_rng(1)), outcome=np.linspace(5, 6, 30))
    default_analysis = build_analysis(data, Complete(0.3), exposure="any")
    textbook_analysis = build_analysis(data, Complete(0.3), exposure="any", variance="aronow-samii")
    treatments = default_analysis.lottery.draw(500, np.random.default_rng(0))
    batch = Batch(default_analysis, treatments, data.outcome + treatments)
    default = stack_rows("horvitz-thompson", batch)
    textbook = stack_rows("horvitz-thompson", Batch(textbook_analysis, treatments, batch.outcome))
    min_arm_sizes = [
        batch.view(estimand).arms.sum(axis=2).min(axis=1) for estimand in default_analysis.estimands
    ]
    is_estimable = np.array(min_arm_sizes) > 1
    assert np.isnan(textbook["std_error"][is_estimable]).any()
    assert (default["conf_high"] - default["conf_low"])[is_estimable].min() > 0


def test_default_interval_independent_fallback_allows_for_outcome_level():
    data = build_experiment(draw_adjacency(40, 3, np.random.default_rng(1)), outcome=np.linspace(99, 101, 40))
    default_analysis = build_analysis(data, Complete(0.2))
    textbook_analysis = build_analysis(data, Complete(0.2), variance="aronow-samii")
    treatments = default_analysis.lottery.draw(2000, np.random.default_rng(0))
    outcomes = np.tile(data.outcome, (2000, 1))  # treatment has no effect
    default = stack_rows("horvitz-thompson", Batch(default_analysis, treatments, outcomes))
    textbook = stack_rows("horvitz-thompson", Batch(textbook_analysis, treatments, outcomes))
    uses_fallback = np.isnan(textbook["std_error"]) & np.isfinite(default["std_error"])
    assert uses_fallback.sum() > 10
    assert np.mean(default["p_value"][uses_fallback] < 0.05) < 0.1


def test_default_variance_costly_joint_probabilities_uses_hac(grouped_experiment, monkeypatch):
    design = Complete(block="group")
    expected = estimate_rows(grouped_experiment, design, estimators=["hajek"])
    monkeypatch.setattr("knockon.estimators.variance.aronow_samii.MAX_JOINT_SECONDS", 0)
    result = ko.estimate(grouped_experiment, design, estimators=["hajek"])
    assert "network HAC stands in" in result.summary()
    np.testing.assert_allclose(result.tidy().estimate, expected.estimate)
    np.testing.assert_allclose(result.tidy().std_error, expected.std_error, rtol=0.4)
