import numpy as np
import pandas as pd
import pytest
from scipy import stats

import knockon as ko
from knockon.designs import TwoStage
from knockon.estimators import Analysis, Batch
from knockon.estimators.hudgens_halloran import hudgens_halloran
from tests.support.estimator_data import make_blocked_table
from tests.support.formula_experiments import enumerate_two_stage_assignments, make_grouped_table
from tests.support.oracles import estimate_rows


@pytest.mark.slow
def test_hudgens_halloran_over_all_assignments_is_unbiased_and_conservative():
    rng = np.random.default_rng(0)
    groups = np.arange(16) // 4
    baseline = rng.normal(size=16) + groups
    direct_effects, spillovers = rng.normal(1, 0.5, (2, 16))
    network = make_grouped_table(4, 4).network
    lottery = TwoStage([0.25, 0.5]).lottery(network)
    analysis = Analysis.from_options(network, lottery, np.ones(16, dtype=bool), variance="aronow-samii")
    treatment, cluster_arms = enumerate_two_stage_assignments(group_size=4)
    outcome = baseline + direct_effects * treatment + spillovers * (1 + cluster_arms[:, groups])

    rows = list(hudgens_halloran(Batch(analysis, treatment, outcome, cluster_arms)))
    true_effects = {
        "direct[0.25]": direct_effects.mean(),
        "direct[0.5]": direct_effects.mean(),
        "indirect": spillovers.mean(),
        "total": direct_effects.mean() + spillovers.mean(),
        "overall": direct_effects.mean() / 4 + spillovers.mean(),
    }
    assert {row.contrast: row.estimate.mean() for row in rows} == pytest.approx(true_effects)
    for row in rows:
        assert np.mean(row.std_error**2) >= row.estimate.var() - 1e-9


def test_hudgens_halloran_paired_clusters_matches_paired_t_test():
    table = make_blocked_table(np.random.default_rng(3), 12, 2, [1], 8).rename(columns={"treatment": "arm"})
    table["treatment"] = table.arm & (np.arange(len(table)) % 2 == 0)
    design = TwoStage(cluster="cluster", arm="arm", block="block")
    row = estimate_rows(ko.read_experiment(table), design).loc["hudgens-halloran", "overall"]
    means = table.groupby(["block", "arm"]).outcome.mean().unstack()
    expected = stats.ttest_rel(means[True], means[False]).confidence_interval()
    assert (row.conf_low, row.conf_high) == pytest.approx(expected)


def test_hudgens_halloran_single_unit_clusters_are_excluded_from_both_sides():
    rng = np.random.default_rng(0)
    sizes = np.tile([1, 2, 4, 6], 100)
    groups = np.repeat(np.arange(400), sizes)
    is_treated_arm = rng.permutation(400) < 200
    treated_counts = is_treated_arm * (sizes + rng.integers(2, size=400)) // 2  # a half is rounded at random
    treatment = np.concatenate(
        [rng.permutation(size) < count for size, count in zip(sizes, treated_counts, strict=True)]
    )
    outcome = sizes[groups] + rng.normal(size=len(groups))  # treatment has no effect
    table = pd.DataFrame(
        {"group": groups, "arm": is_treated_arm[groups] / 2, "treatment": treatment, "outcome": outcome}
    )
    result = ko.estimate(ko.read_experiment(table), TwoStage(arm="arm"), estimators=["hudgens-halloran"])
    assert result.tidy().p_value.min() > 0.01
    assert "indirect (100 units)" in result.summary()
