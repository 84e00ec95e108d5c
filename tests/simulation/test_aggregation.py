import numpy as np

from knockon.designs import Bernoulli
from knockon.simulation.aggregation import aggregate_results
from knockon.simulation.runs import VALUE_NAMES
from knockon.simulation.scenarios import build_scenarios
from knockon.simulation.tasks import Task, TaskResult
from knockon.worlds import Dilated


def aggregate_without_hajek_estimates(inapplicable_estimators):
    """Aggregate one task in which Hajek gives no estimate of the second contrast."""
    scenarios = build_scenarios([Dilated()], [Bernoulli(0.3)], estimators=["hajek", "ols"], options={})
    values = np.ones((2, len(VALUE_NAMES), 2, 4))
    values[1, :, 0] = np.nan
    task_result = TaskResult(
        contrasts=["first", "second"],
        inapplicable_estimators=inapplicable_estimators,
        refit_index=None,
        unit_count=30,
        notes=[],
        errors={},
        values=values,
        refit_changes=np.array([]),
    )
    (result,) = aggregate_results(scenarios, [(Task(0, 0, (0,)), [task_result])])
    return result


def test_aggregate_results_drops_inapplicable_estimator_without_note():
    result = aggregate_without_hajek_estimates({"second": ["hajek"]})
    assert result.runs["first"].estimators == ["hajek", "ols"]
    assert result.runs["second"].estimators == ["ols"]
    assert result.runs["second"].is_complete.all()
    assert not result.omitted_contrasts


def test_aggregate_results_keeps_applicable_built_in_estimator_as_failed():
    result = aggregate_without_hajek_estimates({})
    assert result.runs["second"].estimators == ["hajek", "ols"]
    assert not result.runs["second"].has_estimates("hajek")
