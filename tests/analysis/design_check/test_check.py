import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.analysis.design_check import column_names as names
from knockon.analysis.design_check.check import BASELINE_TIES_NOTE, check_design
from knockon.cli.flags import substitute_flags
from knockon.designs import Bernoulli, Cluster, Complete, Draws, Observational, TwoStage
from knockon.estimands.population import list_baseline_columns

SIZE = 600
INDEX = np.arange(SIZE)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run_check(columns, design, edges=None, covariates=None, population=None, by=None, **options):
    table = pd.DataFrame(columns)
    defaults = {"unit": range(len(table)), "outcome": np.random.default_rng(1).normal(size=len(table))}
    data = ko.read_experiment(pd.DataFrame(defaults | dict(table)), edges, covariates=covariates)
    lottery = design.lottery(data.network, data.treatment)
    return check_design(data, design, lottery, list_baseline_columns(data, population, by), **options)


def draw_treatment(rng, shares, size=SIZE):
    """Consecutive blocks of equal size, with exactly these treated shares."""
    block_size = size // len(shares)
    return np.concatenate([rng.permutation(block_size) < round(share * block_size) for share in shares])


def draw_edges(rng, count=3):
    return pd.DataFrame({"source": np.repeat(INDEX, count), "target": rng.integers(SIZE, size=count * SIZE)})


@pytest.mark.parametrize(
    ("use", "option"),
    [
        ({"covariates": ["age", "attendance"]}, "`covariates`"),
        ({"population": "age > 0 and Attendance > 0"}, "`population`"),
        ({"by": "attendance"}, "`population` or `by`"),
    ],
)
def test_check_design_mediator_stops_only_if_used(rng, use, option):
    treatment = draw_treatment(rng, [0.3])
    columns = {"treatment": treatment, "attendance": rng.poisson(1 + treatment), "age": rng.normal(size=SIZE)}
    assert run_check(columns, Complete(), covariates=["age"]).passed
    for options in ({}, {"allow_unexplained_counts": True}):
        with pytest.raises(ko.DesignError, match=f"Column 'attendance'.*remove it from {option}"):
            run_check(columns, Complete(), **use, **options)
    lenient = run_check(columns, Complete(), strict=False, **use)
    assert not lenient.passed and "'attendance'" in lenient.notes[0]


def test_check_design_covariate_affected_by_neighbours_stops(rng):
    treatment = draw_treatment(rng, [0.5])
    edges = draw_edges(rng)
    heard = np.bincount(edges.source, treatment[edges.target]) + rng.normal(size=SIZE)
    with pytest.raises(ko.DesignError, match=r"'heard'.*treated share of neighbours"):
        run_check({"treatment": treatment, "heard": heard}, Complete(), edges, ["heard"])


def test_check_design_attrition_is_allowed_in_covariate_but_not_in_population(rng):
    treatment = draw_treatment(rng, [0.5])
    surveyed = treatment | (rng.random(SIZE) < 0.7)
    age, outcome = np.where(surveyed, rng.normal(size=(2, SIZE)), np.nan)
    columns = {"treatment": treatment, "age": age, "surveyed": surveyed}
    assert run_check(columns | {"outcome": outcome}, Complete(), covariates=["age"]).passed
    with pytest.raises(ko.DesignError, match="missing cells"):
        run_check(columns | {"outcome": outcome}, Complete(), covariates=["age"], population="age > -9")
    with pytest.raises(ko.DesignError, match="missing cells"):
        run_check({"treatment": treatment, "age": age}, Complete(), covariates=["age"])


@pytest.mark.parametrize("complete_arm", [False, True])
def test_check_design_attrition_in_one_arm_is_not_eligibility(rng, complete_arm):
    treatment = draw_treatment(rng, [0.5])
    responded = (treatment == complete_arm) | (rng.random(SIZE) < 0.7)
    columns = {"treatment": treatment, "outcome": np.where(responded, rng.random(SIZE), np.nan)}
    assert run_check(columns, Complete()).passed
    assert run_check(columns | {"responded": responded}, Complete()).passed


def test_check_design_two_stage_arm_is_not_baseline(rng):
    columns = {
        "treatment": draw_treatment(rng, [0.2, 0.8] * 3),
        "group": INDEX // 100,
        "arm": INDEX // 100 % 2,
    }
    with pytest.raises(ko.DesignError, match="Column 'arm'"):
        run_check(columns, TwoStage(arm="arm"), by="arm")


@pytest.mark.parametrize("with_ties", [False, True])
@pytest.mark.parametrize(
    ("shares", "columns", "stated_design", "advice", "remedy"),
    [
        ([0.2, 0.6], {"Strata_ID": 300}, Complete(), "--block Strata_ID", Complete(block="Strata_ID")),
        (
            [0.2, 0.6] * 15,
            {"group": 20},
            Bernoulli(0.4),
            "--design complete --block group without --p",
            Complete(block="group"),
        ),
        (
            [0, 1, 1, 0] * 75,
            {"hhid": 2},
            Complete(),
            "--design cluster --cluster hhid",
            Cluster(cluster="hhid"),
        ),
        (
            [0, 1] * 15,
            {"group": 5, "school": 20},
            Cluster(),
            "--design cluster --cluster school",
            Cluster(cluster="school"),
        ),
        (
            [0.25] * 15 + [0.75] * 15,
            {"village": 20, "saturation": 300},
            Complete(),
            "--design two-stage --cluster village --arm saturation",
            TwoStage(cluster="village", arm="saturation"),
        ),
        (
            [0, 0, 0, 0, 1] * 12 + [1, 1, 1, 1, 0] * 12,
            {"cluster": 5, "block": 300},
            Complete(),
            "--design cluster --cluster cluster --block block",
            Cluster(cluster="cluster", block="block"),
        ),
        (
            [0.2, 0.2, 0.2, 0.2, 0.8] * 12 + [0.8, 0.8, 0.8, 0.8, 0.2] * 12,
            {"group": 5, "district": 300},
            TwoStage([0.2, 0.8]),
            "--cluster-block district",
            TwoStage([0.2, 0.8], block="district"),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_check_design_unstated_grouping_stops_with_valid_advice(
    rng, shares, columns, stated_design, advice, remedy, with_ties
):
    """`columns` gives each grouping's size."""
    table = {name: INDEX // size for name, size in columns.items()} | {
        "treatment": draw_treatment(rng, shares)
    }
    edges = draw_edges(rng) if with_ties else None
    with pytest.raises(ko.DesignError, match="The data fit") as error:
        run_check(table, stated_design, edges, allow_unexplained_counts=True)
    assert f"The data fit {advice}." in substitute_flags(str(error.value))
    assert run_check(table, remedy, edges).passed


def test_check_design_finds_clusters_numbered_within_school(rng):
    treatment = draw_treatment(rng, [0.5] * 30, size=120).repeat(5)
    columns = {"treatment": treatment, "school": INDEX // 20, "class": INDEX // 5 % 4}
    with pytest.raises(ko.DesignError, match="varies with 'class' and 'school'"):
        run_check(columns, Complete(block="school"))


def test_check_design_tests_groupings_under_draws(rng):
    design = Draws(rng.random((500, SIZE)) < 0.5)
    assert run_check({"treatment": rng.random(SIZE) < 0.5, "village": INDEX // 20}, design).passed
    with pytest.raises(ko.DesignError, match="varies with 'village'"):
        run_check({"treatment": INDEX // 20 % 2, "village": INDEX // 20}, design)


@pytest.mark.parametrize("design", [Complete(), Bernoulli(0.5)], ids=str)
def test_check_design_unstated_blocks_of_equal_shares_pass(rng, design):
    columns = {"treatment": draw_treatment(rng, [0.5] * 300), "pair": INDEX // 2, "group": INDEX // 4}
    assert run_check(columns, design).passed


def test_check_design_indicator_named_like_id_passes(rng):
    treatment = draw_treatment(rng, [0.5])
    student = rng.random(SIZE) < 0.5
    columns = {"treatment": treatment, "student": student, "outcome": 3 * student + rng.normal(size=SIZE)}
    hospital = rng.random(SIZE) < 0.2 + 0.5 * treatment
    assert run_check(columns | {"hospital": hospital, "lottery": treatment}, Complete()).passed


def test_check_design_rows_sorted_by_treatment_pass(rng):
    edges = pd.DataFrame(np.sort(draw_edges(rng)), columns=["source", "target"])
    assert run_check(
        {"treatment": INDEX < 300, "village": rng.integers(30, size=SIZE)}, Complete(), edges
    ).passed


def test_is_group_name_rejects_outcome_names():
    groupings = [
        "BLOCK",
        "blockID",
        "stratum_2019",
        "gender_strata",
        "rand_block",
        "id_school",
        "Village Code",
    ]
    others = ["school_attendance", "hh_income", "treatment_group", "cluster_mean", "in_school", "repairs"]
    assert [name for name in groupings + others if names.is_group_name(name)] == groupings


@pytest.mark.parametrize("design", [Complete(), Observational()], ids=str)
@pytest.mark.parametrize("kind", ["copies", "few copies", "visits", "crossover", "local ids", "households"])
def test_check_design_repeated_rows_stop(rng, design, kind):
    person = np.minimum(INDEX, SIZE - 4) if kind == "few copies" else INDEX % 200
    noise = rng.normal(size=SIZE) * (kind in ("visits", "crossover", "local ids"))
    columns = {
        "treatment": (rng.random(SIZE) < 0.5)[INDEX if kind == "crossover" else person],
        "outcome": rng.normal(size=SIZE)[person] + noise,
        "wave": INDEX // 200,
    } | {
        "local ids": {"class": person // 20, "pupil_id": person % 20},
        "households": {"hh_id": person},
    }.get(kind, {"PersonID": person})
    with pytest.raises(ko.DesignError, match=f"Rows repeat under column '{list(columns)[-1]}'"):
        run_check(columns, design, allow_unexplained_counts=True)
    assert any("Rows repeat" in note for note in run_check(columns, design, strict=False).notes)


@pytest.mark.parametrize("design", [Complete(), Observational()], ids=str)
def test_check_design_shared_and_local_ids_pass(rng, design):
    household = INDEX // 2
    position = INDEX % 2
    columns = {
        "treatment": draw_treatment(rng, [0.5]),
        "outcome": rng.random(SIZE // 2)[household] + 0.3 * position + 0.1 * rng.random(SIZE) > 0.9,
        "household_id": household,
        "member_id": position,
        "aula": INDEX // 20,
        "id": INDEX % 20,
    }
    assert run_check(columns, design).passed


def test_check_design_household_outcome_in_cluster_trial_passes(rng):
    columns = {
        "treatment": INDEX // 20 % 2,
        "outcome": rng.normal(size=SIZE)[INDEX // 4],
        "hh_id": INDEX // 4,
    }
    assert run_check(columns | {"group": INDEX // 20}, Cluster()).passed
    assert run_check(columns | {"person_id": INDEX // 20}, Cluster(cluster="person_id")).passed


def test_check_design_post_treatment_ties_stop(rng):
    treatment = draw_treatment(rng, [0.5])
    edges = draw_edges(rng)
    assert run_check({"treatment": treatment}, Complete(), edges).notes == (BASELINE_TIES_NOTE,)
    later_edges = pd.DataFrame({"source": INDEX[~treatment][:30], "target": rng.choice(INDEX[treatment], 30)})
    edges = pd.concat([edges, later_edges])
    with pytest.raises(ko.DesignError, match=r"nominations.*recorded after treatment"):
        run_check({"treatment": treatment}, Complete(), edges)
    lenient = run_check({"treatment": treatment}, Complete(), edges, allow_unexplained_counts=True)
    observed = lenient.tidy().set_index("statistic").observed
    distinct = edges.drop_duplicates()
    expected = np.sum(~treatment[distinct.source] & treatment[distinct.target])
    assert not lenient.passed and observed["nominations of treated by untreated units"] == expected


def test_check_design_eligibility_advice_does_not_loop(rng):
    first, second, third = rng.random((3, SIZE)) < 0.6
    columns = {"treatment": first & second & third, "a": first, "b": second}
    for eligible in (None, "a", "b"):
        with pytest.raises(ko.DesignError, match="combine columns"):
            run_check(columns, Complete(eligible=eligible))
    assert run_check(columns | {"both": first & second}, Complete(eligible="both")).passed


@pytest.mark.parametrize(
    "design",
    [
        Complete(eligible="reached"),
        Bernoulli(0.5, eligible="reached"),
        Cluster(cluster="family", eligible="reached"),
    ],
    ids=str,
)
def test_check_design_voter_study_passes(data_directory, design):
    voters = pd.read_csv(data_directory / "nickerson_voters/units.csv").rename(
        columns={"voted02p": "outcome"}
    )
    voters = voters.assign(arm=voters.treatment, appeal=voters.treatment == 1)
    voters["treatment"] = voters.appeal & (voters.reached == 1)
    edges = pd.DataFrame({"source": voters.index[::2], "target": voters.index[1::2]})
    assert run_check(voters, design, edges, ["voted01", "voted00", "city"], "hsecontact == 1").passed
    with pytest.raises(ko.DesignError, match="The data fit `eligible='reached'`"):
        run_check(voters, Complete(), edges)


def test_check_design_insurance_study_is_noted_if_unexplained_counts_allowed(data_directory):
    directory = data_directory / "cai_insurance"
    data = ko.read_experiment(directory / "units.csv", directory / "edges.csv", covariates=["age", "male"])
    design = Complete(block="group")
    columns = list_baseline_columns(data, "second_round == 1 and age > 0")
    lottery = design.lottery(data.network, data.treatment)
    assert not check_design(data, design, lottery, columns, allow_unexplained_counts=True).passed


@pytest.mark.parametrize("name", ["block_final", "blocking_var", "strat_group", "treatment_block"])
def test_check_design_design_term_with_affixes_names_block(name):
    rng = np.random.default_rng(0)
    block = np.arange(600) % 2
    table = pd.DataFrame(
        {name: block, "treatment": rng.random(600) < 0.2 + 0.4 * block, "outcome": rng.normal(size=600)}
    )
    with pytest.raises(ko.DesignError, match=f"block={name!r}"):
        ko.estimate(ko.read_experiment(table), Complete())


def test_check_design_household_local_and_treated_only_ids_pass():
    rng = np.random.default_rng(0)
    index = np.arange(600)
    treatment = rng.permutation(600) < 300
    columns = {"hogar": index // 4, "member_id": index % 4 + 1, "female": index % 4 == 1}
    table = pd.DataFrame(columns).assign(
        trainer_id=treatment * (1 + index % 7), treatment=treatment, outcome=rng.normal(size=600)
    )
    assert ko.estimate(ko.read_experiment(table, covariates=["female"]), Complete()).design_check.passed
