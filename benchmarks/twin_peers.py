"""The time to fit a twin beside ergmx and ds-wgan, on one thread each, and the time to draw a school.

    python benchmarks/twin_peers.py SPLITS_DIRECTORY [ergmx] [ds-wgan] [knockon]

Install the peers yourself: `ergmx` and `wgan` must be importable.
"""

import contextlib
import io
import os
import sys
import time
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1")

import networkx as nx
import pandas as pd

import knockon as ko

SPLITS = Path(sys.argv[1])
VILLAGES, CPS, SCHOOLS = (SPLITS / name / "train" for name in ("villages", "cps", "schools"))
ERGM = "N(~edges, lm=~log(n)) + nodematch('male') + gwesp(0.25, fixed=TRUE) + gwdegree(0.5, fixed=TRUE)"


@contextlib.contextmanager
def print_duration(task):
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        yield
    print(f"{task}: {time.perf_counter() - start:.1f} s", flush=True)


def time_ergmx():
    import ergmx

    units, edges = (pd.read_csv(VILLAGES / f"{name}.csv") for name in ("units", "edges"))
    graph = nx.from_pandas_edgelist(edges)
    graph.add_nodes_from((row.unit, {"male": str(row.male)}) for row in units.itertuples())
    villages = [graph.subgraph(members.unit).copy() for _, members in units.groupby("group")]
    with print_duration("ergmx, villages, without the log-likelihood"):
        ergmx.ergm(ergmx.Networks(villages), ERGM, seed=0, eval_loglik=False)


def time_ds_wgan():
    """One model of the covariates given treatment, and one of the outcome given both."""
    import wgan

    table = pd.read_csv(CPS / "units.csv")
    numeric_columns = ["age", "education", "re74", "re75"]
    binary_columns = ["black", "hispanic", "married", "nodegree"]
    parts = [
        (numeric_columns, binary_columns, ["t"]),
        (["re78"], [], ["t", *numeric_columns, *binary_columns]),
    ]
    with print_duration("ds-wgan, cps, 500 epochs"):
        for continuous, categorical, context in parts:
            wrapper = wgan.DataWrapper(table, continuous, categorical, context, dict.fromkeys(continuous, 0))
            settings = wgan.Specifications(
                wrapper, batch_size=4096, max_epochs=500, critic_lr=1e-3, generator_lr=1e-3
            )
            wgan.train(wgan.Generator(settings), wgan.Critic(settings), *wrapper.preprocess(table), settings)


def time_knockon():
    schools = ko.fit(ko.read_experiment(SCHOOLS / "units.csv.gz", SCHOOLS / "edges.csv.gz"), rng=0)
    with print_duration("knockon, drawing a school of 1,000"):
        ko.sample(schools, groups=1, size=1000, rng=0)
    with print_duration("knockon, villages"):
        ko.fit(ko.read_experiment(VILLAGES / "units.csv", VILLAGES / "edges.csv"), rng=0)
    with print_duration("knockon, cps"):
        ko.fit(ko.read_experiment(CPS / "units.csv", treatment="t", outcome="re78"), rng=0)


for name in sys.argv[2:] or ["ergmx", "ds-wgan", "knockon"]:
    {"ergmx": time_ergmx, "ds-wgan": time_ds_wgan, "knockon": time_knockon}[name]()
