"""The tables of docs/guidance.md: the errors of each estimator in several situations.

    python benchmarks/guidance.py TWIN

TWIN is a twin of the bundled example.
"""

import sys
from typing import NamedTuple

import pandas as pd

import knockon as ko

REPLICATION_COUNT = 1000
MAX_FAILURE_SHARE = 0.05


class Situation(NamedTuple):
    groups: int = 36
    p: float = 0.5
    has_graph_clusters: bool = False
    exposure: str = "any"
    missing_ties: float = 0


SITUATIONS = {
    "Base": Situation(),
    "6 groups": Situation(groups=6),
    "120 groups, 10% treated": Situation(groups=120, p=0.1),
    "30% of ties missing": Situation(missing_ties=0.3),
    "Mapping `at-least:2`": Situation(exposure="at-least:2"),
    "Graph clusters": Situation(has_graph_clusters=True),
}


def compare_estimators(world, situation):
    if situation.has_graph_clusters:
        design = ko.designs.GraphCluster(situation.p, eligible="entered")
    else:
        design = ko.designs.Complete(situation.p, block="group", eligible="entered")
    return ko.compare(
        world,
        design,
        groups=situation.groups,
        exposure=situation.exposure,
        missing_ties=situation.missing_ties,
        contrasts=["d01-d00", "global"],
        reps=REPLICATION_COUNT,
        refits=False,
        rng=0,
    ).tidy()


def format_cell(row):
    if pd.isna(row.rmse):
        return "`null`"
    text = f"{row.rmse / row.truth:.2f}"
    if not row.valid:
        text += f" ({row.coverage:.0%})"
    if row.failures > MAX_FAILURE_SHARE * row.reps:
        text += " †"
    return f"**{text}**" if row.recommended and row.valid else text


def main(twin_path):
    twin = ko.load(twin_path)
    rows = pd.concat(
        compare_estimators(world, situation).assign(world=world_name, situation=situation_name)
        for world_name, world in {"the twin": twin, "dilated effects": ko.worlds.Dilated(twin)}.items()
        for situation_name, situation in SITUATIONS.items()
    )
    for (contrast, world_name), table in rows.groupby(["contrast", "world"], sort=False):
        estimators = table.estimator.unique()
        print(f"\n### `{contrast}`, under {world_name}\n")
        print(f"| | {' | '.join(f'`{name}`' for name in estimators)} |")
        print("|---" * (len(estimators) + 1) + "|")
        for situation_name, cells in table.groupby("situation", sort=False):
            print(f"| {situation_name} | {' | '.join(map(format_cell, cells.itertuples()))} |")


if __name__ == "__main__":
    main(sys.argv[1])
