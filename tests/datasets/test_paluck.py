import logging

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.datasets.paluck import read_paluck
from tests.support.paluck_file import (
    BEST_FRIEND_COLUMNS,
    TIME_SPENT_COLUMNS,
    WITHDRAWN_SCHOOL_ID,
    simulate_paluck_table,
    write_paluck_file,
)

# An ineligible pupil of a programme school, who names no one.
DEFAULT_PUPIL = {
    "SCHID": 1,
    "SCHTREAT": 1,
    "SCHRB": 3,
    "TREAT": 0,
    "STRB": 0,
    "GENC": 0,
    "GRC": 0,
    "AGEC_NEW": 10,
    "WRISTOW2": 0,
    "SURTYPW2": 1,
} | dict.fromkeys(TIME_SPENT_COLUMNS + BEST_FRIEND_COLUMNS, " ")


def simulate_small_table(**options):
    return simulate_paluck_table(
        np.random.default_rng(0), school_count=4, row_count=500, column_count=70, **options
    )


@pytest.fixture(scope="module")
def small_table():
    return simulate_small_table()


@pytest.fixture(scope="module")
def small_path(small_table, tmp_path_factory):
    return write_paluck_file(small_table, tmp_path_factory.mktemp("paluck") / "data.tsv")


@pytest.fixture
def read_pupils(tmp_path):
    """Return a function that reads a few rows, each given by its differences from `DEFAULT_PUPIL`."""

    def write_and_read(*overrides, **options):
        rows = [
            DEFAULT_PUPIL | {"ID": number, "UID": 100_000 + number} | override
            for number, override in enumerate(overrides, 1)
        ]
        pd.DataFrame(rows, dtype=object).to_csv(tmp_path / "pupils.tsv", sep="\t", index=False)
        return read_paluck(tmp_path / "pupils.tsv", **options)

    return write_and_read


def parse_note_counts(experiment):
    """Return the count in each note of the form "DESCRIPTION: COUNT.", by its description."""
    fields = (note.removesuffix(".").rpartition(": ") for note in experiment.notes)
    return {description: int(count.replace(",", "")) for description, _, count in fields}


def compute_reference_weights(table, ties):
    """Compute the weight matrix pair by pair, from the rule in the docstring of `read_paluck`."""
    rows = [
        row
        for row in table.itertuples()
        if row.SCHID != WITHDRAWN_SCHOOL_ID
        and row.ID not in ("--blank--", "0", "999")
        and int(row.ID) == row.UID % 1000
    ]
    pupils = sorted(rows, key=lambda row: row.UID)

    def has_nomination(source, target, columns):
        return any(getattr(source, column) == target.UID % 1000 for column in columns)

    weights = np.zeros((len(pupils), len(pupils)))
    for i, ego in enumerate(pupils):
        for j, alter in enumerate(pupils):
            if i == j or ego.SCHID != alter.SCHID:
                continue
            time_out = has_nomination(ego, alter, TIME_SPENT_COLUMNS)
            time_in = has_nomination(alter, ego, TIME_SPENT_COLUMNS)
            friend_out = has_nomination(ego, alter, BEST_FRIEND_COLUMNS)
            friend_in = has_nomination(alter, ego, BEST_FRIEND_COLUMNS)
            if friend_out and friend_in:
                weights[i, j] = 2
            elif {"undirected": time_out or time_in, "out": time_out, "in": time_in}[ties]:
                weights[i, j] = 2 if (friend_out and time_in) or (friend_in and time_out) else 1
    return weights


@pytest.mark.slow
@pytest.mark.parametrize("ties", ["undirected", "out", "in"])
def test_read_paluck_weights_match_reference_implementation(small_table, small_path, ties):
    expected = compute_reference_weights(small_table, ties)
    assert set(expected.flat) == {0, 1, 2}
    np.testing.assert_array_equal(read_paluck(small_path, ties=ties).network.weights.toarray(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".tsv", ".dta", ".sav"])
@pytest.mark.parametrize(("convert_case", "version"), [(str.upper, 2), (str.lower, 1)])
def test_read_paluck_is_invariant_to_format_case_and_version(
    small_path, tmp_path, suffix, convert_case, version
):
    path = write_paluck_file(
        simulate_small_table(version=version).rename(columns=convert_case), tmp_path / f"data{suffix}"
    )
    covariates = ["age", "gpa", "ETHW"]
    actual = read_paluck(path, covariates=covariates)
    expected = read_paluck(small_path, covariates=covariates)
    pd.testing.assert_frame_equal(actual.units(), expected.units(), check_exact=True)
    pd.testing.assert_frame_equal(actual.edges(), expected.edges())
    assert actual.notes == expected.notes
    assert actual.covariates == ("age", "GPA", "ETHW")


@pytest.fixture(scope="module")
def full_experiment(tmp_path_factory):
    table = simulate_paluck_table(np.random.default_rng(1))
    assert table.shape == (24_471, 499)
    return read_paluck(write_paluck_file(table, tmp_path_factory.mktemp("paluck") / "data.tsv"))


@pytest.mark.slow
def test_read_paluck_at_full_size_has_study_dimensions(full_experiment):
    network = full_experiment.network
    assert len(network) == 24_190
    assert network.group == "school"
    assert network.group_count == 56
    assert full_experiment.covariates == ("boy", "grade", "age")
    assert list(parse_note_counts(full_experiment).values())[:3] == [103, 177, 1]
    assert 7 < network.nominations.nnz / len(network) < 8


@pytest.mark.slow
def test_read_paluck_at_full_size_recovers_two_stage_design(full_experiment):
    units = full_experiment.units()
    schools = units.groupby("group").agg({"school_block": "first", "programme": "first", "eligible": "sum"})
    assert schools.groupby("school_block").programme.agg(list).map(sorted).tolist() == [[0, 0, 1, 1]] * 14
    assert schools.eligible.max() == 64
    treated_shares = units[units.eligible == 1].groupby(["programme", "group", "block"]).treatment.mean()
    assert treated_shares[0].tolist() == [0] * 112
    assert treated_shares[1].tolist() == [0.5] * 112


@pytest.mark.slow
def test_read_paluck_at_full_size_recovers_outcome_probabilities(full_experiment):
    treatment = full_experiment.treatment
    is_exposed = full_experiment.network.count_neighbours(treatment) > 0
    is_in_programme = full_experiment.network.units.programme == 1
    probabilities = np.where(is_in_programme, 0.06 + 0.10 * is_exposed + 0.25 * treatment, 0.01)
    for probability in np.unique(probabilities):
        outcomes = full_experiment.outcome[probabilities == probability]
        std_error = np.sqrt(probability * (1 - probability) / len(outcomes))
        assert abs(outcomes.mean() - probability) < 4 * std_error


def test_read_paluck_derives_design_columns(read_pupils):
    experiment = read_pupils(
        {"TREAT": 1, "STRB": 2, "GENC": 1, "GRC": 3, "AGEC_NEW": 13},
        {"TREAT": 2, "STRB": 2, "GENC": -77, "AGEC_NEW": 0},
        {"TREAT": -98, "STRB": -98, "GRC": " ", "AGEC_NEW": 1},
        {"TREAT": 1, "STRB": 4, "SCHID": 2, "SCHTREAT": 0, "AGEC_NEW": " "},
    )
    expected = {
        "school": ["1", "1", "1", "2"],
        "school_block": [3.0] * 4,
        "programme": [1.0, 1, 1, 0],
        "eligible": [1.0, 1, 0, 1],
        "block": [2.0, 2, 0, 4],
        "boy": [1, np.nan, 0, 0],
        "grade": [8, 5, np.nan, 5],
        "age": [13, np.nan, np.nan, np.nan],
    }
    ids = pd.Index(["100001", "100002", "100003", "200004"], name="unit")
    pd.testing.assert_frame_equal(experiment.network.units, pd.DataFrame(expected, ids))
    assert list(experiment.treatment) == [True, False, False, False]


IRREGULAR_PUPILS = [
    # This row's UID, 100001, contradicts its ID.
    {"ID": 3, "AGEC_NEW": 11},
    {"SCHID": WITHDRAWN_SCHOOL_ID, "SCHTREAT": -99, "SCHRB": "NA"},
    {"AGEC_NEW": 12},
    *({"ID": value} for value in ("--blank--", " ", 0, 999)),
    {"ID": 2, "TREAT": -98, "STRB": -98},
    {"ID": 3, "UID": 100_003, "AGEC_NEW": 13},
]


def test_read_paluck_counts_and_logs_dropped_rows(read_pupils, caplog):
    with caplog.at_level(logging.INFO, "knockon"):
        experiment = read_pupils(*IRREGULAR_PUPILS)
    assert experiment.network.units.age.to_dict() == {"100002": 10, "100003": 12}
    assert list(experiment.network.rows) == [1, 0]
    assert parse_note_counts(experiment) == {
        "Left out pupils of schools that were not randomised": 1,
        "Left out pupils whose ID is blank, 0 or 999": 4,
        "Left out rows that repeat another's SCHID and ID": 2,
        "Kept pupils with no assignment (TREAT = -98) as ineligible": 1,
    }
    assert caplog.messages == list(experiment.notes)
    assert [record.levelname for record in caplog.records] == ["INFO", "INFO", "WARNING", "INFO"]


def test_read_paluck_with_drop_unassigned_drops_those_pupils(read_pupils):
    experiment = read_pupils(*IRREGULAR_PUPILS, drop_unassigned=True)
    assert list(experiment.network.units.index) == ["100003"]
    assert parse_note_counts(experiment)["Left out pupils with no assignment (TREAT = -98)"] == 1


def test_read_paluck_counts_invalid_nominations(read_pupils):
    experiment = read_pupils(
        dict(zip(TIME_SPENT_COLUMNS, [2, 2, 1, 0, 999, 0.346, -99, "--nom--", 4, 3], strict=True)),
        {"BF1": 3},
        {"BF1": 1, "BF2": 2},
        {"SCHID": 2},
    )
    assert experiment.edges().to_numpy().tolist() == [
        ["100001", "100002", 1],
        ["100001", "100003", 2],
        ["100002", "100003", 2],
    ]
    assert parse_note_counts(experiment) == {
        "Left out time-spent nominations of 0, 999 or another impossible number": 3,
        "Left out ties to ids outside the table of units": 1,
        "Left out ties from a unit to itself": 1,
        "Left out ties that repeat another": 1,
    }


SURVEYED_PUPILS = [{"WRISTOW2": 1, "GPA": 3.5}, {"GPA": -98}, {"SURTYPW2": -98, "GPA": 0}, {"GPA": 999}]


def test_read_paluck_default_outcome_keeps_zeros_of_absent_pupils(read_pupils):
    experiment = read_pupils(*SURVEYED_PUPILS)
    assert list(experiment.outcome) == [1, 0, 0, 0]
    assert parse_note_counts(experiment) == {"Kept zeros of WRISTOW2 that are pupils absent from wave 2": 1}


def test_read_paluck_other_outcome_masks_missing_codes(read_pupils):
    experiment = read_pupils(*SURVEYED_PUPILS, outcome="gpa", covariates=[])
    np.testing.assert_array_equal(experiment.outcome, [3.5, np.nan, 0, np.nan])
    assert experiment.outcome_metadata.name == "GPA"
    assert experiment.covariates == ()
    assert experiment.notes == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": "WRISTOW"}, "no column 'WRISTOW'. Did you mean 'WRISTOW2'"),
        ({"covariates": ["height"]}, "no column 'HEIGHT'"),
        ({"covariates": "AGEC"}, "ICPSR masks it; use AGEC_NEW"),
        ({"covariates": ["wristow2"]}, "cannot be a covariate"),
        ({"ties": "both"}, "`ties` must be one of"),
    ],
)
def test_read_paluck_with_invalid_option_raises(small_path, options, message):
    with pytest.raises(ko.InputError, match=message):
        read_paluck(small_path, **options)


def test_read_paluck_with_r_version_raises(tmp_path):
    with pytest.raises(ko.InputError, match=r"R version.*\.tsv, \.dta or \.sav"):
        read_paluck(tmp_path / "37070-0001-Data.rda")


def test_read_paluck_with_other_table_raises(tmp_path):
    (tmp_path / "units.csv").write_text("unit,outcome\n1,2\n")
    with pytest.raises(ko.InputError, match="not the 56-school study's file: it lacks 'SCHID'"):
        read_paluck(tmp_path / "units.csv")


@pytest.mark.parametrize(
    ("pupil", "message"),
    [({"TREAT": "(1) Treatment"}, r"'TREAT' .* should hold the codes"), ({"ID": 999}, "No pupil")],
)
def test_read_paluck_without_valid_rows_raises(read_pupils, pupil, message):
    with pytest.raises(ko.InputError, match=message):
        read_pupils(pupil)
