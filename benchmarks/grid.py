"""Time a grid of 100 scenarios, each with 1,000 replications of six estimators on about 2,000 units.

Usage: python benchmarks/grid.py TWIN GROUPS [2] [1] [dask]

The last arguments are the runs to make: a number of local workers, or two single-threaded Dask workers.
"""

import hashlib
import subprocess
import sys
import time

from distributed import LocalCluster

GRID_ARGUMENTS = (
    "--design bernoulli,complete,blocked,graph-cluster,cluster --p 0.1,0.2,0.3,0.4,0.5 --effect-scale 0,1 "
    "--missing-ties 0,0.3 --reps 1000 --seed 0 --json"
)


def time_grid(label, twin, groups, *worker_arguments):
    command = [
        sys.executable,
        "-m",
        "knockon",
        "compare",
        twin,
        "--groups",
        groups,
        *GRID_ARGUMENTS.split(),
        *worker_arguments,
    ]
    start = time.perf_counter()
    rows = subprocess.run(command, capture_output=True, check=True).stdout
    print(
        f"{label:8}{time.perf_counter() - start:6.0f} s   rows {hashlib.sha256(rows).hexdigest()[:12]}",
        flush=True,
    )


if __name__ == "__main__":
    for run in sys.argv[3:] or ("2", "1", "dask"):
        if run != "dask":
            time_grid(f"jobs {run}", *sys.argv[1:3], "--jobs", run)
            continue
        with LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster:
            time_grid(run, *sys.argv[1:3], "--cluster", cluster.scheduler_address)
