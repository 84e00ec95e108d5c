"""How often the design check stops valid experiments, and how often it stops faulty ones.

    python benchmarks/stops.py [valid|faults] [--reps R] [--seed S]

Every run draws new units, ties and treatment. The valid experiments have eight named covariates, a
population, household, village and district ids, pupil ids local to a village, unused columns that treatment
caused, and attrition among controls.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

import knockon as ko
from knockon.analysis.design_check.check import check_design
from knockon.data import Network
from knockon.designs import Bernoulli, Cluster, Complete, Design, GraphCluster, TwoStage
from knockon.estimands.population import list_baseline_columns

VILLAGE_SIZE = 20
NOMINATION_COUNT = 3
COVARIATES = ("age", "male", "income", "disabled", "language", "visits", "altitude", "score")
DESIGNS = {
    "bernoulli": Bernoulli(0.2),
    "complete": Complete(0.5),
    "blocked": Complete(0.3, block="village"),
    "paired": Complete(0.5, block="household_id"),
    "cluster": Cluster(0.5),
    "graph-cluster": GraphCluster(0.5, size=5),
    "two-stage": TwoStage([0, 0.3, 0.7]),
}
SIZES = (120, 2400)
FAULT_SIZE = 600

type Case = tuple[ko.Experiment, Design]


def draw_network(
    size: int, rng: np.random.Generator, *, ties: bool = True, fixed_degree: bool = False
) -> Network:
    """Villages whose members name popular others, nine times in ten in their own village."""
    index = np.arange(size)
    village = index // VILLAGE_SIZE
    altitude = rng.lognormal(0, 1.5, village.max() + 1)[village]
    units = {
        "village": village,
        "district": village * 3 // (village.max() + 1),
        "household_id": index // 2,
        "pupil_id": index % VILLAGE_SIZE,
        "age": rng.integers(8, 14, size),
        "male": rng.integers(2, size=size),
        "income": np.where(rng.random(size) < 0.1, np.nan, altitude * rng.lognormal(0, 2, size)),
        "disabled": rng.random(size) < 0.02,
        "language": rng.zipf(1.6, size).astype(str),
        "visits": rng.poisson(0.2, size),
        "altitude": altitude,
        "score": rng.normal(size=size) + np.log(altitude),
    }
    counts = ties * (np.full(size, NOMINATION_COUNT) if fixed_degree else rng.poisson(NOMINATION_COUNT, size))
    source = np.repeat(index, counts)
    target_village = np.where(
        rng.random(len(source)) < 0.9, village[source], rng.choice(village, len(source))
    )
    target = target_village * VILLAGE_SIZE + (VILLAGE_SIZE * rng.random(len(source)) ** 1.5).astype(int)
    return Network(pd.DataFrame(units), build_nominations(source, target, size), "village")


def build_nominations(source: np.ndarray, target: np.ndarray, size: int) -> sparse.csr_array:
    distinct = source != target
    ties = sparse.csr_array(
        (np.ones(distinct.sum()), (source[distinct], target[distinct])), shape=(size, size)
    )
    return ties.sign()


def draw_experiment(network: Network, design: Design, rng: np.random.Generator) -> ko.Experiment:
    size = len(network)
    treatment = design.lottery(network).draw(1, rng)[0]
    outcome = network.units.score.to_numpy() + treatment + rng.normal(size=size)
    surveyed = treatment | (rng.random(size) < 0.85)
    post_treatment_columns = {"surveyed": surveyed, "received": treatment & (rng.random(size) < 0.8)}
    network = replace(network, units=network.units.assign(**post_treatment_columns))
    return ko.Experiment(network, treatment, np.where(surveyed, outcome, np.nan), COVARIATES)


def is_stopped(experiment: ko.Experiment, design: Design) -> bool:
    lottery = design.lottery(experiment.network, experiment.treatment)
    try:
        check_design(experiment, design, lottery, list_baseline_columns(experiment, "age >= 10", "male"))
    except ko.DesignError:
        return True
    return False


def draw_valid_case(design: Design, size: int, ties: bool, rng: np.random.Generator) -> Case:
    return draw_experiment(draw_network(size, rng, ties=ties), design, rng), design


def draw_misstated_case(true_design: Design, stated_design: Design, rng: np.random.Generator) -> Case:
    return draw_experiment(draw_network(FAULT_SIZE, rng, ties=False), true_design, rng), stated_design


def draw_mediator_case(effect: Callable, rng: np.random.Generator) -> Case:
    """A further covariate, `effect(treatment, treated share of neighbours, noise)`."""
    experiment = draw_experiment(draw_network(FAULT_SIZE, rng), Complete(0.5), rng)
    network = experiment.network
    treatment = experiment.treatment
    mediator = effect(treatment, network.average_neighbours(treatment), rng.normal(size=FAULT_SIZE))
    network = replace(network, units=network.units.assign(attendance=mediator))
    return replace(experiment, network=network, covariates=(*COVARIATES, "attendance")), Complete()


def draw_repeated_case(share: float, noise: float, rng: np.random.Generator) -> Case:
    """A `share` of the units have a second row, whose outcome differs by `noise` standard deviations."""
    rows = np.r_[:FAULT_SIZE, rng.choice(FAULT_SIZE, round(share * FAULT_SIZE), replace=False)]
    table = {
        "person_id": rows,
        "treatment": rng.permutation(FAULT_SIZE)[rows] % 2,
        "outcome": rng.normal(size=FAULT_SIZE)[rows] + noise * rng.normal(size=len(rows)),
        "age": 10,
        "male": 0,
    }
    return ko.read_experiment(pd.DataFrame(table)), Complete()


def draw_later_ties_case(share: float, size: int, fixed_degree: bool, rng: np.random.Generator) -> Case:
    """The `share` of controls with the highest outcomes name one more neighbour, a treated one."""
    experiment = draw_experiment(draw_network(size, rng, fixed_degree=fixed_degree), Complete(0.3), rng)
    network = experiment.network
    (treatment, outcome) = experiment.get_observations()
    source = np.flatnonzero(~treatment & (outcome > np.nanquantile(outcome[~treatment], 1 - share)))
    draws = (treatment + rng.random((len(source), size))) * (network.groups[source, None] == network.groups)
    nominations = (network.nominations + build_nominations(source, draws.argmax(axis=1), size)).sign()
    return replace(experiment, network=replace(network, nominations=nominations)), Complete()


VALID_CASES = {
    f"{name}, {size} units, {'ties' if ties else 'no ties'}": partial(draw_valid_case, design, size, ties)
    for (name, design), size, ties in product(DESIGNS.items(), SIZES, (False, True))
    if ties or name != "graph-cluster"
} | {
    "blocks of equal shares, stated as complete": partial(draw_misstated_case, DESIGNS["blocked"], Complete())
}
FAULTY_CASES = {
    "covariate moved 0.5 sd by treatment": partial(draw_mediator_case, lambda z, _, noise: 0.5 * z + noise),
    "covariate moved 1.5 sd by all neighbours": partial(
        draw_mediator_case, lambda _, s, noise: 1.5 * s + noise
    ),
    "covariate missing for 16% of the treated": partial(
        draw_mediator_case, lambda z, _, noise: np.where(z & (noise > 1), np.nan, 1)
    ),
    "blocks treating 20%, 40% and 60%": partial(
        draw_misstated_case, Bernoulli({0: 0.2, 1: 0.4, 2: 0.6}, block="district"), Complete()
    ),
    "villages assigned whole": partial(draw_misstated_case, Cluster(0.5), Complete()),
    "households assigned whole": partial(
        draw_misstated_case, Cluster(0.5, cluster="household_id"), Complete()
    ),
    "two stages of 30% and 70%": partial(draw_misstated_case, TwoStage([0.3, 0.7]), Complete()),
    "1% of rows copied": partial(draw_repeated_case, 0.01, 0),
    "5% of units visited twice": partial(draw_repeated_case, 0.05, 1),
} | {
    f"{share:.0%} of controls add a tie, {size} units, {'fixed' if fixed else 'Poisson'} out-degree": partial(
        draw_later_ties_case, share, size, fixed
    )
    for share, size, fixed in product((0.1, 0.25), (FAULT_SIZE, 2400), (False, True))
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", choices=["valid", "faults"], nargs="?", default="valid")
    parser.add_argument("--reps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    cases = VALID_CASES if arguments.cases == "valid" else FAULTY_CASES
    total = 0
    for name, draw_case in cases.items():
        stop_count = sum(is_stopped(*draw_case(rng)) for _ in range(arguments.reps))
        total += stop_count
        print(f"{name:65} {stop_count / arguments.reps:7.1%}", flush=True)
    run_count = len(cases) * arguments.reps
    print(f"Stopped {total:,} of {run_count:,} runs ({total / run_count:.2%}).")


if __name__ == "__main__":
    main()
