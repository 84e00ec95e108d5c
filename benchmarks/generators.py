"""Generators scored on fixed halves of real data, by scorers that are not knockon's.

    python benchmarks/generators.py DIRECTORY [--generator NAME] [--seeds 0 1 2] [SPLIT ...]

DIRECTORY holds data/splits and tools. Each twin is fitted to a split's `train` half and scored on `test`.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import knockon as ko

NETWORKS = {"classes": "male", "grades": "female,race", "villages": "male", "schools": "female,race,grade"}
TABLES = ("cps", "exp")
STATISTICS = ("mean_degree", "transitivity", "within_two_hops")


def find_table(directory, name):
    return next(directory.glob(f"{name}.csv*"), None)


def time_fit(directory, generator, seed, **roles):
    data = ko.read_experiment(find_table(directory, "units"), find_table(directory, "edges"), **roles)
    start = time.perf_counter()
    return ko.fit(data, generator=generator, rng=seed), time.perf_counter() - start


def score_network_twin(split, generator, seed):
    """Statistics are the generated value over the real one."""
    import score_networks as scorer

    twin, seconds = time_fit(split / "train", generator, seed)
    match = NETWORKS[split.name].split(",")
    real = scorer.positions(split / "test", match)
    for roster in (find_table(split / "test", "units"), None):
        with tempfile.TemporaryDirectory() as directory:
            ko.sample(twin, roster=roster, rng=seed).save(directory)
            generated = scorer.positions(Path(directory), match)
        synthetic_statistics = scorer.statistics(generated)
        real_statistics = scorer.statistics(real)
        ratios = {name: synthetic_statistics[name] / real_statistics[name] for name in STATISTICS}
        auc = scorer.classifier_auc(real, generated)
        yield {"split": split.name, "roster": bool(roster), "fit_seconds": seconds, "auc": auc, **ratios}


def score_table_twin(split, generator, seed):
    import score_table as scorer

    twin, seconds = time_fit(split / "train", generator, seed, treatment="t", outcome="re78")
    train, test = (pd.read_csv(split / half / "units.csv") for half in ("train", "test"))
    generated = ko.sample(twin, rows=min(10 * len(test), 25_000), rng=seed).units()
    yield {"split": split.name, "fit_seconds": seconds, **scorer.score(train, test, generated)}


def score_lalonde_twin(directory, generator, seed):
    """The whole experiment, whose difference in means is 1,794."""
    real = pd.read_csv(directory / "experimental.csv")
    twin = ko.fit(ko.read_experiment(real, treatment="t", outcome="re78"), generator=generator, rng=seed)
    units = ko.sample(twin, rows=200_000, rng=seed).units()
    difference = units.groupby("t").re78.mean().diff().iloc[1]
    yield {"seed": seed, "difference_in_means": difference, "sd_ratio": units.re78.std() / real.re78.std()}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("directory", type=Path)
    parser.add_argument("splits", nargs="*", default=[*NETWORKS, *TABLES, "lalonde"])
    parser.add_argument("--generator", default="diffusion")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_intermixed_args()
    sys.path.insert(0, str(arguments.directory / "tools"))
    for name in arguments.splits:
        if name == "lalonde":
            score_twin = score_lalonde_twin
            source = arguments.directory / "data/lalonde_ldw"
            keys = ["seed"]
        else:
            score_twin = score_network_twin if name in NETWORKS else score_table_twin
            source = arguments.directory / "data/splits" / name
            keys = ["split", "roster"] if name in NETWORKS else ["split"]
        rows = pd.DataFrame(
            row for seed in arguments.seeds for row in score_twin(source, arguments.generator, seed)
        )
        print(rows.groupby(keys).mean().round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
