"""Bias and coverage in the dilated world, under its true exposure mapping.

Usage: python benchmarks/accuracy.py
"""

import pandas as pd

import knockon as ko
from knockon.designs import Bernoulli, Complete

WEIGHTING_ESTIMATORS = ["horvitz-thompson", "hajek", "wls"]
SETTINGS = [
    (Bernoulli(0.1), {"size": 1000}),
    (Bernoulli(0.5), {"size": 1000}),
    (Complete(0.2), {"size": 5000}),
    (Complete(0.3, block="group"), {"groups": 40}),
    (Complete(0.2), {"size": 100}),
]
SEED = 100


def measure_accuracy(design, population_size):
    rows = ko.compare(
        ko.worlds.Dilated(), design, exposure="any", reps=4000, rng=SEED, **population_size
    ).tidy()
    rows = rows.assign(relative=(rows.bias / rows.truth).abs()).set_index(["estimator", "contrast"])
    weighting = rows.loc[WEIGHTING_ESTIMATORS]
    unbiased = rows.loc["horvitz-thompson"].drop("global")
    return {
        "setting": f"{design} {population_size}",
        "horvitz-thompson |bias| / error": (unbiased.bias / unbiased.bias_se).abs().max(),
        "worst bias": weighting.drop("global", level="contrast").relative.max(),
        "worst global bias": weighting.xs("global", level="contrast").relative.max(),
        "least coverage": weighting.coverage.min(),
        "difference-in-means spillover bias": rows.relative["difference-in-means", "spillover"],
    }


print(pd.DataFrame([measure_accuracy(*setting) for setting in SETTINGS]).round(3).to_string(index=False))
