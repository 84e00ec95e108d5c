from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import knockon as ko
from knockon.designs import Complete
from knockon.simulation.worker_cache import AnalysisInputs, WorkerCache
from knockon.worlds import Dilated
from tests.support.oracles import draw_grouped_experiment

GROUP_COUNT = 4
GROUP_SIZE = 5
UNIT_COUNT = GROUP_COUNT * GROUP_SIZE


def draw_experiment():
    rng = np.random.default_rng(0)
    return draw_grouped_experiment(rng, GROUP_COUNT, GROUP_SIZE, outcome=np.zeros(UNIT_COUNT))


@pytest.fixture
def inputs():
    return AnalysisInputs(object(), draw_experiment(), np.ones(UNIT_COUNT, dtype=bool))


def test_get_analysis_with_other_outcomes_reuses_analysis(inputs):
    cache = WorkerCache()
    analysis = cache.get_analysis(inputs, object)
    other_data = replace(inputs.data, outcome=np.ones(UNIT_COUNT))
    assert cache.get_analysis(inputs._replace(data=other_data), object) is analysis


@pytest.mark.parametrize("field", AnalysisInputs._fields)
def test_get_analysis_with_other_inputs_builds_analysis(inputs, field):
    other_values = {"setup": object(), "data": draw_experiment(), "measured": ~inputs.measured}
    cache = WorkerCache()
    analysis = cache.get_analysis(inputs, object)
    assert cache.get_analysis(inputs._replace(**{field: other_values[field]}), object) is not analysis


def test_get_analysis_in_other_thread_uses_separate_entry(inputs):
    cache = WorkerCache()
    analysis = cache.get_analysis(inputs, object)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(cache.get_analysis, inputs, object).result() is not analysis
    assert cache.get_analysis(inputs, object) is analysis


def test_compare_on_fixed_network_builds_one_analysis():
    analyses = set()

    def record_analysis(batch):
        analyses.add(batch.analysis)
        return ko.estimators.ESTIMATORS["hajek"](batch)

    world = Dilated(draw_experiment())
    ko.compare(world, Complete(0.3), estimators=[record_analysis], reps=6, populations=3, jobs=1, rng=0)
    assert len(analyses) == 1
