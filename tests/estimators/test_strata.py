"""Blocked, matched-pair and paired-cluster designs, against the textbook variances."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import knockon as ko
from knockon.designs import Cluster, Complete
from knockon.estimators import ESTIMATORS, Analysis, Batch
from tests.support.estimator_data import WEIGHTING_ESTIMATORS, compute_coverage, make_blocked_table
from tests.support.oracles import build_experiment, draw_adjacency, estimate_rows

BLOCKED_UNITS = Complete(block="block")
BLOCKED_CLUSTERS = Cluster(cluster="cluster", block="block")


@pytest.mark.parametrize("treated_counts", [[6], [3, 8]])
def test_estimate_large_blocks_matches_neyman(treated_counts):
    table = make_blocked_table(np.random.default_rng(0), 4, 12, treated_counts)
    cells = table.groupby(["block", "treatment"]).outcome
    expected_error = np.sqrt((cells.var() / cells.size()).sum()) / 4
    rows = estimate_rows(ko.read_experiment(table), BLOCKED_UNITS)
    assert rows.index.get_level_values("estimator").tolist() == [
        *WEIGHTING_ESTIMATORS,
        "ols",
        "difference-in-means",
        "exposure-regression",
        "ipw",
        "aipw",
    ]
    np.testing.assert_allclose(rows.estimate, np.diff(cells.mean().unstack()).mean())
    np.testing.assert_allclose(rows.std_error, expected_error)
    np.testing.assert_allclose(rows.conf_high - rows.estimate, 2.02 * expected_error, rtol=0.1)


@pytest.mark.parametrize(
    ("cluster_size", "design", "contrast"),
    [
        (1, BLOCKED_UNITS, "average-direct"),
        (8, BLOCKED_CLUSTERS, "cluster-total"),
        (8, BLOCKED_CLUSTERS, "global"),
    ],
)
def test_estimate_matched_pairs_matches_paired_t_test(cluster_size, design, contrast):
    table = make_blocked_table(np.random.default_rng(1), 12, 2, [1], cluster_size)
    means = table.groupby(["block", "treatment"]).outcome.mean().unstack()
    expected = stats.ttest_rel(means[True], means[False])
    rows = estimate_rows(ko.read_experiment(table), design).xs(contrast, level="contrast")
    np.testing.assert_allclose(rows.conf_low, expected.confidence_interval().low)
    np.testing.assert_allclose(rows.conf_high, expected.confidence_interval().high)
    np.testing.assert_allclose(rows.p_value, expected.pvalue)


def test_estimate_matched_pairs_with_covariate_matches_fixed_effects_regression():
    table = make_blocked_table(np.random.default_rng(2), 15, 2, [1])
    expected = smf.ols("outcome ~ treatment + x + C(block)", table.astype({"treatment": float})).fit()
    expected_width = np.ptp(expected.conf_int().loc["treatment"])
    rows = estimate_rows(ko.read_experiment(table, covariates=["x"]), BLOCKED_UNITS).loc[["wls", "ols"]]
    np.testing.assert_allclose(rows.estimate, expected.params["treatment"])
    np.testing.assert_allclose(rows.conf_high - rows.conf_low, expected_width, rtol=0.15)


def simulate_blocked_population(table, design, contrast, mean_degree, missing_share, rng):
    """Return the true effect, and each weighting estimator's row over 250 assignments."""
    network = build_experiment(draw_adjacency(len(table), mean_degree, rng), **table).network
    lottery = design.lottery(network, table.treatment.to_numpy())
    is_measured = rng.random(len(table)) >= missing_share
    analysis = Analysis.from_options(network, lottery, is_measured, covariates=["x"], contrasts=[contrast])
    effects = rng.normal(2, 0.5, len(table))
    treatments = lottery.draw(250, rng)
    baseline = (table.outcome - 2 * table.treatment).to_numpy()
    batch = Batch(analysis, treatments, np.where(is_measured, baseline + effects * treatments, np.nan))
    return effects[is_measured].mean(), [next(ESTIMATORS[name](batch)) for name in WEIGHTING_ESTIMATORS]


@pytest.mark.slow
@pytest.mark.parametrize("mean_degree", [0, 2])
@pytest.mark.parametrize(
    ("block_count", "block_size", "treated_counts", "cluster_size"),
    [(5, 12, [4], 1), (24, 2, [1], 1), (16, 4, [1, 2], 1), (12, 2, [1], 6), (4, 6, [2, 3], 6)],
)
@pytest.mark.parametrize("missing_share", [0, 0.15])
def test_stratified_interval_has_nominal_coverage_and_bounded_width(
    block_count, block_size, treated_counts, cluster_size, mean_degree, missing_share
):
    rng = np.random.default_rng(4)
    design = BLOCKED_UNITS if cluster_size == 1 else BLOCKED_CLUSTERS
    contrast = "average-direct" if cluster_size == 1 else "cluster-total"
    coverages = []
    relative_widths = []
    for _ in range(6):
        table = make_blocked_table(rng, block_count, block_size, treated_counts, cluster_size)
        truth, rows = simulate_blocked_population(table, design, contrast, mean_degree, missing_share, rng)
        coverages.append([compute_coverage(row, truth) for row in rows])
        relative_widths.append(
            [np.median(row.conf_high - row.conf_low) / (2 * 1.96 * row.estimate.std()) for row in rows]
        )
    assert np.mean(coverages, axis=0).min() > 0.925
    assert np.median(relative_widths, axis=0).max() < 1.5


def assert_regressions_match_pair_differences(table, design, *, has_broken_pairs):
    """Compare with the mean of the complete pairs' differences, weighted by size, and its HC2 error."""
    cells = table.dropna().groupby(["block", "treatment"]).outcome
    means = cells.mean().unstack()
    differences = (means[True] - means[False]).dropna()
    sizes = cells.size().groupby("block").sum()[differences.index]
    shares = sizes / sizes.sum()
    expected_estimate = shares @ differences
    expected_error = np.sqrt(np.sum((shares * (differences - expected_estimate)) ** 2 / (1 - shares)))

    rows = estimate_rows(ko.read_experiment(table), design).loc[["wls", "ols", "difference-in-means"]]
    rows = rows.dropna(subset="estimate")
    np.testing.assert_allclose(rows.estimate, expected_estimate)
    np.testing.assert_allclose(rows.std_error, expected_error)
    assert set(rows.note.fillna("").str.contains("broken pairs")) == {has_broken_pairs}


def test_regressions_missing_outcomes_compare_complete_pairs():
    rng = np.random.default_rng(5)
    table = make_blocked_table(rng, 20, 2, [1])
    table["outcome"] = table.outcome.mask(rng.random(len(table)) < 0.1)
    assert_regressions_match_pair_differences(table, BLOCKED_UNITS, has_broken_pairs=True)


def test_regressions_unequal_cluster_sizes_weight_pairs_by_size():
    rng = np.random.default_rng(5)
    table = make_blocked_table(rng, 20, 2, [1], cluster_size=9)
    table = table[rng.random(len(table)) >= 0.3]
    assert_regressions_match_pair_differences(table, BLOCKED_CLUSTERS, has_broken_pairs=False)
