"""Coverage of the default interval when controls lose their lowest outcomes, on top of random attrition.

    python benchmarks/attrition.py [REPS]

Treatment has no effect, so the truth lies at one of Lee's bounds: the worst case. `bounded` is the share of
runs whose interval was widened.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import knockon as ko

UNIT_COUNT = 800
RANDOM_SHARES = 0, 0.2
SELECTED_SHARES = 0, 0.025, 0.05, 0.1, 0.2


def simulate_row(random_share, selected_share, rng):
    treatment = rng.permutation(UNIT_COUNT) < UNIT_COUNT // 2
    outcome = rng.normal(size=UNIT_COUNT)
    is_selected_out = ~treatment & (special.ndtr(outcome) < selected_share)
    outcome[is_selected_out | (rng.random(UNIT_COUNT) < random_share)] = np.nan
    experiment = ko.read_experiment(pd.DataFrame({"treatment": treatment, "outcome": outcome}))
    return ko.estimate(experiment, ko.designs.Complete(), estimators=["wls"]).tidy()


def main(reps):
    rng = np.random.default_rng(0)
    print("random selected bounded coverage")
    for random_share, selected_share in product(RANDOM_SHARES, SELECTED_SHARES):
        rows = pd.concat(simulate_row(random_share, selected_share, rng) for _ in range(reps))
        bounded = rows.note.str.contains("Lee's bounds").mean()
        coverage = np.mean((rows.conf_low <= 0) & (rows.conf_high >= 0))
        print(f"{random_share:6.0%} {selected_share:8.1%} {bounded:7.0%} {coverage:8.1%}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 500)
