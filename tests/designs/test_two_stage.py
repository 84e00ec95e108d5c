"""Two-stage randomization."""

import numpy as np
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, TwoStage
from knockon.designs.complete import CompleteLottery
from tests.support.oracles import draw_grouped_experiment

NESTED_DESIGN = TwoStage([0.25, 0.75], inner=Cluster(cluster="room"), arm="arm")


@pytest.fixture(scope="module")
def nested_experiment():
    """Return 20 groups, each with rooms numbered 0 to 3, assigned by `NESTED_DESIGN`."""
    rng = np.random.default_rng(0)
    data = draw_grouped_experiment(rng, 20, 20, room=np.arange(400) % 4, outcome=rng.normal(size=400))
    units = data.units().merge(ko.assign(data, NESTED_DESIGN, rng=0).tidy())
    return ko.read_experiment(units, data.edges())


def test_assign_with_repeated_inner_cluster_labels_treats_whole_clusters(nested_experiment):
    assert nested_experiment.units().groupby(["group", "room"]).treatment.nunique().max() == 1


@pytest.mark.slow
def test_randomization_test_with_inner_clusters_accepts_true_null(nested_experiment):
    assert ko.randomization_test(nested_experiment, NESTED_DESIGN, rng=0).p_value > 0.01


@pytest.mark.parametrize(
    ("inner", "method_name"),
    [
        (Complete(), "complete"),
        (Bernoulli(0.5), "Bernoulli"),
        (Cluster(cluster="room"), "complete"),
        (Cluster(cluster="room", coins=True), "Bernoulli"),
    ],
)
def test_describe_names_second_stage_without_reading_its_description(
    nested_experiment, monkeypatch, inner, method_name
):
    monkeypatch.setattr(CompleteLottery, "describe", lambda *_: "reworded")
    lottery = TwoStage([0, 0.5], inner=inner).lottery(nested_experiment.network)
    assert f"then {method_name} randomization of their 400 eligible units" in lottery.describe()


def test_estimate_with_wrong_saturation_names_arm_and_replaces_hint(nested_experiment):
    with pytest.raises(ko.DesignError, match=r"in arm '0\.5', it treats 10 of the 20") as error_info:
        ko.estimate(nested_experiment, TwoStage([0.25, 0.5], arm="arm"))
    assert "`arms`" in str(error_info.value)
    assert "`p`" not in str(error_info.value)
