"""Rebuild the bundled example from the laptop study's units.csv and edges.csv.

Usage: python scripts/make_example.py STUDY_DIRECTORY
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import knockon as ko

CLASS_COUNT = 36
DIRECT = 45
SPILLOVER = 60  # minutes; knockon.datasets.example.PROVENANCE states them too
COLUMN_NAMES = {
    "group": "class",
    "eligible": "entered",
    "past_computer_use": "past_minutes",
    "treatment": "won",
    "outcome": "minutes",
}

input_directory = Path(sys.argv[1])
output_directory = Path(__file__).parents[1] / "src/knockon/datasets/example"
rng = np.random.default_rng(2015)
real = ko.read_experiment(
    input_directory / "units.csv",
    input_directory / "edges.csv",
    ties="out",
    covariates=["age", "male", "past_computer_use"],
)
population = ko.fit(real, rng=rng).draw(ko.worlds.PopulationSpec(groups=CLASS_COUNT), rng)

treatment = population.data.treatment
has_treated_neighbour = population.network.undirected_adjacency @ treatment > 0
minutes = (
    population.compute_outcomes(np.zeros_like(treatment))
    + DIRECT * treatment
    + SPILLOVER * has_treated_neighbour
)
planted = replace(population.data, outcome=minutes)
planted.units().rename(columns=COLUMN_NAMES).to_csv(output_directory / "pupils.csv", index=False)
planted.edges().to_csv(output_directory / "friends.csv", index=False)
