"""How often the stops of `fit` and `study` fire on valid experiments, with short training.

Usage: python benchmarks/agreement.py [RUNS] [SEED]

Each run draws a new experiment with three unnamed baseline columns. `rejected` counts first twins that fail
the test of agreement, which is an upper bound on the stops of `study`, as it would then refit.
"""

import sys
from dataclasses import replace
from itertools import cycle, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Bernoulli, Cluster, Complete, TwoStage
from knockon.twins import agreement
from knockon.twins.columns.selection import select_columns
from knockon.twins.fitting import fit_selected_columns

sys.path.append(str(Path(__file__).parents[1]))
from tests.support.training import use_minimal_training

GROUP_COUNT = 30
GROUP_SIZE = 20
DESIGNS = {
    "bernoulli": Bernoulli(0.4),
    "blocked": Complete(0.3, block="group"),
    "cluster": Cluster(0.5),
    "two-stage": TwoStage([0, 0.3, 0.7]),
}
RESPONSES = {
    "none": lambda own, share, covariate: 0 * share,
    "linear": lambda own, share, covariate: 0.5 * own + share,
    "untreated only": lambda own, share, covariate: own + ~own * np.sqrt(share),
    "heterogeneous": lambda own, share, covariate: own * (0.5 + covariate) + (share > 0.4),
}
LINKS = [lambda y: y, lambda y: 1.0 * (y > 1), lambda y: np.exp(0.7 * y)]


def shorten_training():
    monkeypatch = pytest.MonkeyPatch()
    use_minimal_training(monkeypatch)
    monkeypatch.setattr("knockon.twins.outcomes.model.REFIT_COUNT", 0)


def draw_experiment(design, response, link, has_ties, rng):
    count = GROUP_COUNT * GROUP_SIZE
    group = np.arange(count) // GROUP_SIZE
    covariate = rng.normal(size=count)
    columns = {
        "x": covariate,
        "kind": rng.choice(list("abc"), count),
        "wealth": rng.normal(size=GROUP_COUNT)[group],
    }
    source = rng.integers(count, size=3 * count // 2)
    target = group[source] * GROUP_SIZE + rng.integers(GROUP_SIZE, size=len(source))
    edges = pd.DataFrame({"source": source, "target": target}) if has_ties else None
    data = ko.read_experiment(pd.DataFrame({"unit": range(count), "group": group, **columns}), edges)
    network = data.network
    treatment = design.lottery(network).draw(1, rng)[0]
    share = network.average_neighbours(treatment) if has_ties else network.average_groups(treatment)
    baseline = 0.7 * covariate + 0.3 * columns["wealth"] + rng.normal(0, 0.3, GROUP_COUNT)[group]
    outcome = link(baseline + response(treatment, share, covariate) + rng.normal(0, 0.7, count))
    return replace(data, treatment=treatment, outcome=outcome)


def is_refused_by_fit(data):
    try:
        select_columns(data)
    except ko.InputError:
        return True
    return False


def run_stops(data, design, rng):
    selection = select_columns(data, design)
    twin = fit_selected_columns(data, selection, rng)
    resolved_design = design.resolve_parameters(data.network, data.treatment)
    result = agreement.measure_agreement(
        twin, resolved_design, agreement.estimate_unadjusted(data, design), rng, 1
    )
    return {
        "fit_stopped": is_refused_by_fit(data),
        "left_out": len(selection.schema.covariates) < 3,
        "outside": result.outside_count > 0,
        "rejected": not result.passed,
        "unconverged": any("did not converge" in caveat for caveat in twin.caveats),
        "p_value": min(result.tidy().p_value.min() * len(result.tidy()), 1),
    }


def main(run_count=96, seed=0):
    shorten_training()
    rng = np.random.default_rng(seed)
    rows = []
    cells = cycle(product(LINKS, RESPONSES, DESIGNS, (False, True)))
    for _, (link, response, design, has_ties) in zip(range(run_count), cells, strict=False):
        data = draw_experiment(DESIGNS[design], RESPONSES[response], link, has_ties, rng)
        rows.append({"design": design, "ties": has_ties} | run_stops(data, DESIGNS[design], rng))
    by_design = pd.DataFrame(rows).groupby(["design", "ties"])
    counts = by_design.sum().drop(columns="p_value")
    print(counts.assign(runs=by_design.size(), least_p_value=by_design.p_value.min()).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
