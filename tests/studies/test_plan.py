import json

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.cli import main
from knockon.designs import Bernoulli, Staggered
from knockon.worlds import Assumed, LinearInMeans
from tests.support.oracles import draw_grouped_experiment

SMALL_ROLLOUT = {"size": 100, "reps": 10, "populations": 1, "rng": 0}


@pytest.mark.slow
def test_plan_command_with_network_and_assumed_effect_compares_default_designs(tmp_path, capsys):
    data = draw_grouped_experiment(np.random.default_rng(0)).subset(np.arange(1200) < 400)
    units_path = tmp_path / "units.csv"
    edges_path = tmp_path / "edges.csv"
    data.units().to_csv(units_path, index=False)
    data.edges().to_csv(edges_path, index=False)
    command = (
        f"plan --units {units_path} --edges {edges_path} --direct 0.3 --spillover 0.3 --p 0.4 --groups 10,30 "
        "--estimators hajek,exposure-regression --reps 50 --populations 2 --seed 0 --json"
    )
    assert main([*command.split(), "-o", str(tmp_path / "plan")]) == 0

    rows = pd.DataFrame(json.loads(capsys.readouterr().out))
    assert rows.design.unique().tolist() == ["bernoulli", "blocked", "graph-cluster", "cluster", "two-stage"]
    assert (rows.groupby("groups").truth.nunique() == 1).all()
    rmse = rows.set_index(["design", "groups"]).rmse
    assert rmse["graph-cluster", 30] < 0.7 * rmse["bernoulli", 30] < 0.7 * rmse["bernoulli", 10]
    assert b"smallest detectable effect" in (tmp_path / "plan" / "plan.svg").read_bytes()


@pytest.fixture(scope="module")
def underpowered_plan():
    return ko.plan(
        Assumed(direct=0.02), "bernoulli", p=0.5, estimators=["ols"], reps=100, populations=2, rng=0
    )


@pytest.mark.slow
def test_plan_default_sizes_are_multiples_of_world_size(underpowered_plan):
    assert underpowered_plan.tidy().units.tolist() == [500, 1000, 2000, 4000]


@pytest.mark.slow
def test_plan_below_target_power_reports_required_size(underpowered_plan):
    assert not underpowered_plan.tidy().recommended.any()
    assert "No valid design tried reaches 80% power" in underpowered_plan.recommendation
    assert "It would need roughly" in underpowered_plan.recommendation


@pytest.mark.slow
def test_plan_on_twin_uses_its_eligibility_and_outcome_scale(twin):
    world = Assumed(twin, direct=100)
    options = {
        "groups": 10,
        "estimators": ["hajek"],
        "exposure": "any",
        "reps": 10,
        "populations": 1,
        "rng": 0,
    }
    rows_by_name = ko.plan(world, "bernoulli", p=0.3, **options).tidy()
    rows_by_object = ko.plan(world, Bernoulli(0.3), **options).tidy()
    assert rows_by_name.equals(rows_by_object)
    # The twin's outcome is in minutes. Standard normal noise would give a much lower RMSE.
    assert rows_by_name.rmse.item() > 5


@pytest.mark.slow
def test_plan_default_schedules_end_at_cap():
    rows = ko.plan(LinearInMeans(), cap=0.3, size=150, periods=12, estimators="fo-cmp", reps=2, rng=0).tidy()
    assert len(rows) == rows.design.nunique() == 7
    assert (rows.p == 0.3).all()
    assert rows.truth.nunique() == 1


def test_plan_schedule_above_cap_raises():
    with pytest.raises(ko.InputError, match=r"`cap` is 0\.3"):
        ko.plan(LinearInMeans(), [Staggered([0.2, 0.6])], cap=0.3)


@pytest.fixture(scope="module")
def rollout_plan():
    return ko.plan(LinearInMeans(), Staggered([0.2, 0.4]), periods=6, baseline=3, **SMALL_ROLLOUT)


@pytest.mark.slow
def test_plan_rollout_applies_periods_and_baseline(rollout_plan):
    schedule = Staggered([0.2, 0.4], periods=6, baseline=3)
    expected = ko.compare(LinearInMeans(), schedule, estimators="auto", **SMALL_ROLLOUT).tidy()
    assert rollout_plan.tidy()[["truth", "rmse"]].equals(expected[["truth", "rmse"]])


@pytest.mark.slow
def test_plan_rollout_has_no_detectable_effect(rollout_plan):
    assert rollout_plan.tidy().detectable.isna().all()
    assert "detectable" not in rollout_plan.summary()
    assert [panel.get_xlabel() for panel in rollout_plan.plot().axes] == ["power", "RMSE"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "or an assumed effect"),
        ("--sd 2", "Say what effect to assume"),
        ("--world dilated --direct 1", "replaces --world"),
        ("--world dilated --design stepped", "Unknown design 'stepped'"),
        ("--world dilated --design blocked", "needs groups"),
        ("--world dilated --p 30", "between 0 and 1"),
        ("--world dilated --power 80", "between 0.05 and 1"),
        ("--world dilated --cap 0.5", "has dynamics"),
        ("--world dilated --contrasts spillover", "about the global effect"),
        ("--world dilated --design bernoulli --block x", "named blocked"),
        ("--world linear --design staggered", "need --shares"),
        ("--world linear,sin", "one --world"),
        ("--world linear --cap 2", "at most 1"),
        ("--direct 1 --groups 1.5", "whole numbers"),
    ],
)
def test_plan_command_invalid_arguments_exit_with_message(arguments, message, capsys):
    assert main(["plan", *arguments.split()]) == 2
    assert message in capsys.readouterr().err
