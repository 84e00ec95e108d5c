"""Write the seeded files that speed.py reads.

Usage: python benchmarks/inputs.py DIRECTORY MULTIPLE
"""

import sys
from pathlib import Path

import duckdb
import igraph
import numpy as np
import pandas as pd
import pyreadstat

sys.path.append(str(Path(__file__).parents[1]))
from tests.support import paluck_file

CLASS_SIZE = 25
NOMINATION_COUNT = 4
PERIOD_COUNT = 40


def draw_experiment(size, rng):
    """Classes in which each pupil names four others, and a fifth are treated."""
    index_in_class = np.arange(size) % CLASS_SIZE
    class_start = np.arange(size) // CLASS_SIZE * CLASS_SIZE
    friends = (
        class_start[:, None]
        + (index_in_class[:, None] + rng.integers(1, 8, (size, NOMINATION_COUNT))) % CLASS_SIZE
    )
    treatment = rng.permuted(
        np.tile(index_in_class[:CLASS_SIZE] < 5, (size // CLASS_SIZE, 1)), axis=1
    ).ravel()
    age = rng.integers(8, 14, size)
    male = rng.integers(2, size=size)
    outcome = age + 2 * treatment + treatment[friends].any(axis=1) + rng.gamma(2, 2, size)
    columns = {"age": age, "male": male, "treatment": 1 * treatment, "outcome": outcome.round(2)}
    return pd.DataFrame(
        {"unit": np.arange(size) + 1000, "group": class_start // CLASS_SIZE, **columns}
    ), friends + 1000


def write_experiment(directory, name, units, friends):
    edges = pd.DataFrame({"source": units.unit.repeat(NOMINATION_COUNT), "target": friends.ravel()})
    units.to_csv(directory / f"{name}.csv", index=False)
    edges.to_csv(directory / f"{name}-edges.csv", index=False)
    return edges


def write_inputs(directory, multiple):
    rng = np.random.default_rng(0)
    for name in ("small", "unseen"):
        write_experiment(directory, name, *draw_experiment(2000 * multiple, rng))
    draw_experiment(500 * multiple, rng)[0].drop(columns=["unit", "group"]).to_csv(
        directory / "table.csv", index=False
    )
    write_experiment(directory, "huge", *draw_experiment(100_000 * multiple, rng))

    units, friends = draw_experiment(20_000 * multiple, rng)
    edges = write_experiment(directory, "large", units, friends)
    units.to_excel(directory / "large.xlsx", index=False)
    units.to_parquet(directory / "large.parquet")
    pyreadstat.write_dta(units, directory / "large.dta")
    pyreadstat.write_sav(units, directory / "large.sav")
    local_ids = pd.DataFrame((friends - 1000) % CLASS_SIZE + 1).add_prefix("friend")
    units.assign(unit=units.index % CLASS_SIZE + 1).join(local_ids).to_csv(
        directory / "wide.csv", index=False
    )
    graph = igraph.Graph(len(units), edges.to_numpy() - 1000, True, vertex_attrs=units.to_dict("list"))
    graph.write_graphml(str(directory / "large.graphml"))
    matrix_ids = units.unit[: round(1000 * multiple**0.5)]  # so that the cells grow with the multiple
    pd.DataFrame(1 * (rng.random((len(matrix_ids), len(matrix_ids))) < 0.005), matrix_ids, matrix_ids).to_csv(
        directory / "matrix.csv"
    )
    paluck_file.write_paluck_file(
        paluck_file.simulate_paluck_table(rng, row_count=2447 * multiple, school_count=8),
        directory / "paluck.tsv",
    )

    for name, size in (("panel", 25_000 * multiple), ("huge", 250_000 * multiple)):
        duckdb.sql(
            f"""COPY (SELECT i * 7919 % {size} AS unit, i // {size} AS period,
                (hash(unit) % 1000 < 100 * ((period + 9) // 10))::INT AS treatment,
                round(treatment + hash(i) % 1000 / 1000, 3) AS outcome
                FROM range({PERIOD_COUNT * size}) AS rows(i))
                TO '{directory / name}.{"csv" if name == "panel" else "parquet"}'"""
        )


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    write_inputs(Path(sys.argv[1]), int(sys.argv[2]))
