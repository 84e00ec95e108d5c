"""Simulating a file in the layout of the 56-school study (ICPSR 37070), with its irregularities.

`knockon.datasets.paluck` describes the columns.
"""

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat

TIME_SPENT_COLUMNS = [f"ST{number}" for number in range(1, 11)]
BEST_FRIEND_COLUMNS = ["BF1", "BF2"]
CONFLICT_COLUMNS = [f"CN{number}" for number in range(1, 6)]
NOMINATION_COLUMNS = TIME_SPENT_COLUMNS + BEST_FRIEND_COLUMNS + CONFLICT_COLUMNS
LEADING_COLUMNS = ["SCHID", "UID", "SCHTREAT", "SCHRB", "ID", "TREAT", "STRB"]

# The real file's dimensions, which the simulated one has in proportion.
STUDY_SCHOOL_COUNT = 56
STUDY_ROW_COUNT = 24_471
STUDY_WITHDRAWN_ROW_COUNT = 103
STUDY_INVALID_ID_COUNT = 177

# The school that withdrew before randomization.
WITHDRAWN_SCHOOL_ID = 15
MIN_SCHOOL_SIZE = 40
SCHOOL_ID_MULTIPLIER = 100_000
MISSING_ID = 999
NOT_APPLICABLE = -98
MASKED_VALUE = "[MASKED BY ICPSR]"
INVALID_NOMINATIONS = [0, 999, 0.346, 998, -55, -66, -77, -88, -95, -96, -97, -99]


def simulate_paluck_table(
    rng, school_count=STUDY_SCHOOL_COUNT, row_count=None, column_count=499, version=2
) -> pd.DataFrame:
    """Return the cells of a simulated file, with NaN for the empty ones.

    WRISTOW2 is one with probability 0.01 in control schools and, in programme schools,
    0.06 + 0.10 * (any seed among undirected friends) + 0.25 * (own seed). That holds for pupils absent from
    wave 2 as well, who are selected afterwards from among the zeros.

    The second argument is the number of randomised schools, a multiple of four; one more withdraws. The
    number of rows defaults to the real file's in proportion, and must be at least 60 per school. The number
    of columns is that of version 2, reached with random survey items. Version 1 lacks the 17 nomination
    columns of wave 2.
    """
    row_count = row_count or round(STUDY_ROW_COUNT * school_count / STUDY_SCHOOL_COUNT)
    table = _simulate_roster(rng, school_count, row_count)
    _assign_seeds(rng, table)
    _corrupt_ids(rng, table)
    friends = _simulate_friends(rng, table)
    table[NOMINATION_COLUMNS] = _simulate_nominations(rng, table, friends)
    second_wave = pd.DataFrame(_simulate_nominations(rng, table, friends), columns=NOMINATION_COLUMNS)
    second_wave = second_wave.add_suffix("W2")
    _add_outcome(rng, table)
    second_wave[(table.SURTYPW2 == NOT_APPLICABLE).to_numpy()] = np.nan
    _add_survey_columns(rng, table)

    item_count = max(0, column_count - table.shape[1] - second_wave.shape[1])
    responses = np.array([0, 1, 1, 2, 3, 4, -98, -99], dtype=np.int8)
    response_indices = rng.integers(len(responses), size=(row_count, item_count), dtype=np.int8)
    sections = [table[LEADING_COLUMNS], table.drop(columns=LEADING_COLUMNS)]
    if version == 2:
        sections.append(second_wave)
    sections.append(pd.DataFrame(responses[response_indices]).add_prefix("ITEM"))
    return pd.concat(sections, axis=1)


def write_paluck_file(table, path):
    """Write `table` as ICPSR does, in the format of the suffix of `path`, and return `path`."""
    treatment_column = next(name for name in table if name.upper() == "TREAT")
    labels = {
        treatment_column: {0: "Not eligible", 1: "Treatment", 2: "Control", NOT_APPLICABLE: "Not applicable"}
    }
    if path.suffix == ".tsv":
        pl.from_pandas(table).write_csv(path, separator="\t", null_value=" ")
    elif path.suffix == ".dta":
        pyreadstat.write_dta(table, path, variable_value_labels=labels)
    else:
        missing_ranges = {name: [{"lo": -99, "hi": -55}] for name in table.select_dtypes("number")}
        pyreadstat.write_sav(table, path, variable_value_labels=labels, missing_ranges=missing_ranges)
    return path


def _simulate_roster(rng, school_count, row_count):
    """Return the pupils by school. Two schools in each block of four run the programme."""
    withdrawn_size = max(12, round(row_count * STUDY_WITHDRAWN_ROW_COUNT / STUDY_ROW_COUNT))
    size_weights = rng.uniform(0.3, 1.7, school_count)
    unallocated_count = row_count - withdrawn_size - MIN_SCHOOL_SIZE * school_count
    sizes = MIN_SCHOOL_SIZE + rng.multinomial(unallocated_count, size_weights / size_weights.sum())
    school_ids = np.setdiff1d(np.arange(1, school_count + 2), WITHDRAWN_SCHOOL_ID)[:school_count]
    ranks = rng.permutation(school_count)
    schools = pd.DataFrame(
        {
            "SCHID": np.append(school_ids, WITHDRAWN_SCHOOL_ID),
            "SCHTREAT": np.append(ranks % 2, -99),
            "BLOCKVAR": np.append(ranks // 4 + 1, 99),
        }
    )
    table = schools.loc[schools.index.repeat(np.append(sizes, withdrawn_size))]
    table = table.sort_values("SCHID", ignore_index=True)
    roster_numbers = table.groupby("SCHID").cumcount() + 1
    return table.assign(
        UID=table.SCHID * SCHOOL_ID_MULTIPLIER + roster_numbers,
        ID=roster_numbers,
        SCHRB=table.BLOCKVAR.astype("str").replace("99", "NA"),
        BLOCKNUMBER=table.SCHID % 15 + 1,
        OUTOFBLOCK=(table.SCHID == WITHDRAWN_SCHOOL_ID).astype(int),
        GENC=rng.integers(2, size=row_count),
        GRC=rng.choice(4, row_count, p=[0.08, 0.26, 0.32, 0.34]),
    )


def _assign_seeds(rng, table):
    """Add TREAT and STRB: four blocks of one even size in each school, with half of each block as seeds."""
    is_unassigned = (rng.random(len(table)) < 0.063) | (table.SCHID == WITHDRAWN_SCHOOL_ID)
    blocks = 1 + 2 * table.GENC + (table.GRC >= 2)
    # About 15% of a school's pupils are eligible.
    seeds_per_block = (table.groupby("SCHID").ID.transform("size") * 0.15 / 8).round().clip(1, 8)
    ranks = pd.Series(rng.random(len(table))).mask(is_unassigned).groupby([table.SCHID, blocks]).rank()
    is_eligible = ranks <= 2 * seeds_per_block
    arms = 1 + ranks.fillna(0) % 2
    table["TREAT"] = np.select([is_unassigned, is_eligible], [NOT_APPLICABLE, arms], 0).astype(int)
    table["STRB"] = np.select([is_unassigned, is_eligible], [NOT_APPLICABLE, blocks], 0)


def _corrupt_ids(rng, table):
    """Give some ineligible pupils an ID of 999, blank or 0, and give one the ID of another."""
    candidates = table.index[(table.TREAT <= 0) & (table.SCHID != WITHDRAWN_SCHOOL_ID)]
    duplicate_row, original_row = candidates[:2]
    invalid_count = max(4, round(len(table) * STUDY_INVALID_ID_COUNT / STUDY_ROW_COUNT))
    invalid_rows = rng.choice(candidates[2:], invalid_count, replace=False)
    table.loc[invalid_rows, "ID"] = MISSING_ID
    table.loc[invalid_rows, "UID"] = table.SCHID * SCHOOL_ID_MULTIPLIER + MISSING_ID
    table.loc[duplicate_row, "ID"] = table.ID[original_row]
    table["ID"] = table.ID.astype("str")
    table.loc[invalid_rows[: max(1, invalid_count // 22)], "ID"] = "--blank--"
    table.loc[invalid_rows[-1], "ID"] = "0"


def _simulate_friends(rng, table):
    """Return the rows of each pupil's friends, shape (rows, 10).

    Most are nearby on a ring lattice of the same school, grade and gender. The rest are random schoolmates.
    """
    row_count = len(table)

    def draw_lattice_offsets():
        return rng.permuted(np.tile(np.r_[-12:0, 1:13], (row_count, 1)), axis=1)[:, :10]

    nearby_friends = _offset_within_strata(table, ["SCHID", "GRC", "GENC"], draw_lattice_offsets())
    # Recorded outputs depend on the position of the random stream, so this draw is made and discarded.
    draw_lattice_offsets()
    random_friends = _offset_within_strata(table, ["SCHID"], rng.integers(1000, size=(row_count, 10)))
    return np.where(rng.random((row_count, 10)) < 0.85, nearby_friends, random_friends)


def _offset_within_strata(table, stratum_columns, offsets):
    """Return the rows that lie `offsets` positions after each row, cyclically within its stratum."""
    strata = table.groupby(stratum_columns).ngroup().to_numpy()
    order = np.argsort(strata, kind="stable")
    sizes = np.bincount(strata)
    starts = (np.cumsum(sizes) - sizes)[strata, None]
    ranks = order.argsort()[:, None] - starts
    return order[starts + (ranks + offsets) % sizes[strata, None]]


def _simulate_nominations(rng, table, friends):
    """Return one wave's `NOMINATION_COLUMNS` as roster numbers, with some blank and some invalid."""
    row_count = len(table)
    roster_numbers = table.groupby("SCHID").cumcount().to_numpy() + 1.0
    nomination_counts = np.where(rng.random(row_count) < 0.5, 10, rng.integers(3, 10, row_count))
    time_spent = np.where(np.arange(10) < nomination_counts[:, None], roster_numbers[friends], np.nan)
    best_friends = roster_numbers[np.where(rng.random((row_count, 2)) < 0.85, friends[:, :2], friends[:, 8:])]
    has_conflict = rng.random((row_count, 5)) < 0.3
    conflicts = np.where(has_conflict, roster_numbers[friends[rng.permutation(row_count), :5]], np.nan)
    best_friends = np.where(rng.random((row_count, 2)) < 0.87, best_friends, np.nan)

    nominations = np.hstack([time_spent, best_friends, conflicts])
    is_invalid = rng.random(nominations.shape) < 0.01
    nominations[is_invalid] = np.resize(INVALID_NOMINATIONS, is_invalid.sum())
    is_absent = rng.random(row_count) < 0.062
    nominations[is_absent] = np.nan
    return nominations


def _add_outcome(rng, table):
    """Add WRISTOW2 and SURTYPW2. Exposure is computed from the corrupted cells, as a reader would."""
    roster_numbers = pd.to_numeric(table.ID, errors="coerce")
    is_valid = (roster_numbers > 0) & (roster_numbers < MISSING_ID)
    ids = (table.SCHID * SCHOOL_ID_MULTIPLIER + roster_numbers).where(is_valid)
    ids = ids.where(ids == table.UID).to_numpy()
    nominations = table[TIME_SPENT_COLUMNS].where(table[TIME_SPENT_COLUMNS] > 0).to_numpy()
    target_ids = table.SCHID.to_numpy()[:, None] * SCHOOL_ID_MULTIPLIER + nominations
    target_ids[target_ids == ids[:, None]] = np.nan

    is_seed = ((table.TREAT == 1) & (table.SCHTREAT == 1)).to_numpy()
    is_exposed = np.isin(target_ids, ids[is_seed]).any(axis=1) | np.isin(ids, target_ids[is_seed])
    probabilities = np.where(table.SCHTREAT == 1, 0.06 + 0.10 * is_exposed + 0.25 * is_seed, 0.01)
    wore_wristband = rng.random(len(table)) < probabilities
    table["WRISTOW2"] = wore_wristband.astype(int)
    table["SURTYPW2"] = np.where(~wore_wristband & (rng.random(len(table)) < 0.085), NOT_APPLICABLE, 1)


def _add_survey_columns(rng, table):
    row_count = len(table)

    def insert_missing_codes(values, codes):
        return np.where(rng.random(row_count) < 0.03, np.resize(codes, row_count), values)

    ages = 10 + table.GRC + (rng.random(row_count) < 0.1)
    table["AGEC_NEW"] = insert_missing_codes(ages, [0, 1, np.nan, np.nan, np.nan])
    table["GPA"] = insert_missing_codes(rng.normal(3.1, 0.6, row_count).clip(0, 4).round(2), [-98, np.nan])
    table["ETHW"] = insert_missing_codes(rng.random(row_count) < 0.64, [-99, -66, np.nan])
    received_wristband = table.WRISTOW2 | (rng.random(row_count) < 0.2)
    table["WRISTW2"] = np.where(table.SURTYPW2 == NOT_APPLICABLE, NOT_APPLICABLE, received_wristband)
    table[["AGEC", "AGE", "AGEW2"]] = MASKED_VALUE
    table.loc[table.index[table.TREAT == 0][-1], "GENC"] = -77
