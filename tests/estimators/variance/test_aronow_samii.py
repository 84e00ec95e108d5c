"""The cost of the Aronow-Samii variance. Its values are tested against enumeration in tests/exposures."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Complete, TwoStage
from knockon.estimators.variance import hac
from knockon.estimators.variance.aronow_samii import build_dependence
from knockon.exposures.dependence import layers, pairs
from tests.support.estimator_data import build_analysis, measure_peak_bytes
from tests.support.oracles import draw_grouped_experiment, estimate_rows


def test_estimate_uncached_pair_chunks_gives_same_rows(network_experiment, monkeypatch):
    expected = estimate_rows(network_experiment, Complete(block="block"))
    monkeypatch.setattr(pairs, "CHUNK_PAIR_COUNT", 500)
    monkeypatch.setattr(layers, "MAX_CACHE_BYTES", 20_000)
    monkeypatch.setattr(hac, "MAX_CACHED_PAIR_BYTES", 20_000)
    pd.testing.assert_frame_equal(estimate_rows(network_experiment, Complete(block="block")), expected)


def test_estimate_too_many_pairs_raises(network_experiment, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_PAIR_COUNT", 1000)
    with pytest.raises(ko.InputError, match="dependent units"):
        estimate_rows(network_experiment, Complete(block="block"))


@pytest.mark.slow
def test_estimate_large_network_uses_under_two_bits_per_pair():
    unit_count = 30_000
    data = ko.sample(ko.worlds.Dilated(), Complete(0.2), size=unit_count, rng=0).experiment
    rows, peak_bytes = measure_peak_bytes(lambda: estimate_rows(data, Complete(), exposure="any"))
    assert rows.std_error.notna().all()
    assert peak_bytes < unit_count**2 / 4


def count_stored_two_stage_pairs(group_count):
    data = draw_grouped_experiment(
        np.random.default_rng(0), group_count, 5, outcome=np.zeros(5 * group_count)
    )
    analysis = build_analysis(data, TwoStage([0.2, 0.6]))
    dependence = analysis.once(build_dependence, analysis.exposures, is_textbook=False)
    assert dependence.is_complete
    return sum(len(joints.pairs.second_nodes) for layer in dependence.layers for joints in layer.chunks)


def test_dependence_two_stage_design_is_linear_in_cluster_count():
    assert count_stored_two_stage_pairs(200) < 5 * count_stored_two_stage_pairs(50)
