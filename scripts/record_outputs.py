"""Record the seeded outputs of every command, to show that a refactoring changes none.

    python scripts/record_outputs.py OUTPUT_DIRECTORY [CASE_PREFIX ...]

Run it before and after the change, on one machine, and compare the two directories with `diff -r`. Each case
stores its printed summary, its rows and the files that it writes. A twin is stored as digests of its arrays,
so that a change of file format is no difference.
"""

import contextlib
import hashlib
import io
import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy

import knockon as ko
from knockon.cli import main as run_command

SAVED_TWIN = Path(__file__).parents[1] / "tests/fixtures/twins/v3.safetensors"
GROUP_COUNT = 24
GROUP_SIZE = 16
PERIOD_COUNT = 16
NETWORK = "units.csv --edges edges.csv"
DATA = f"{NETWORK} --covariates age,male"
TABLE = "units.csv --covariates age,male"
BLOCKED = "--design blocked --treatment by_block"
TWO_STAGE = "--design two-stage --arm saturation --treatment by_stage"
CLUSTER = "--design cluster --treatment by_group"
SIMULATION = "--reps 40 --populations 2 --seed 0"
CASES = {
    "estimate-blocked": f"estimate {DATA} {BLOCKED} --by male",
    "estimate-bernoulli": f"estimate {DATA} --design bernoulli --p 0.5 --treatment by_coin --interact",
    "estimate-pairs": f"estimate {TABLE} --design complete --block pair --treatment by_pair",
    "estimate-cluster": f"estimate {DATA} {CLUSTER}",
    "estimate-two-stage": f"estimate {DATA} {TWO_STAGE}",
    "estimate-groups": f"estimate {TABLE} {TWO_STAGE} --outcome partial",
    "estimate-attrition": f"estimate {DATA} {BLOCKED} --outcome partial --population 'age > 9'",
    "estimate-shares": f"estimate {DATA} {BLOCKED} --exposure share:0.3,two-hop --overlap",
    "estimate-weights": f"estimate {DATA} {BLOCKED} --ties out --exposure weighted-share:0.4",
    "estimate-textbook": f"estimate {DATA} {BLOCKED} --exposure at-least:2 --variance aronow-samii",
    "estimate-hac": f"estimate {DATA} {BLOCKED} --variance hac",
    "estimate-hac-psd": f"estimate {DATA} {BLOCKED} --variance hac-psd",
    "estimate-draws": f"estimate {DATA} --design draws --draws draws.npy --treatment by_coin",
    "estimate-observational": f"estimate {TABLE} --design observational --treatment by_coin",
    "estimate-stop": f"estimate {DATA} --design complete --treatment by_group",
    "regress-blocked": f"regress {DATA} {BLOCKED} --outcome partial",
    "regress-two-stage": f"regress {DATA} {TWO_STAGE}",
    "randomization-test": f"randomization-test {DATA} {BLOCKED} --seed 0",
    "assign-clusters": f"assign {NETWORK} --design graph-cluster --p 0.5 --seed 0 -o out --cluster-size 6",
    "assign-two-stage": "assign units.csv --design two-stage --saturations 0,0.5 --seed 0 -o out",
    "rollout": "rollout panel.csv --edges edges.csv --method auto,fo-cmp,ho-cmp,polyfit,event-study -o out",
    "rollout-compare": "compare --world saturating --size 200 --periods 12 --reps 4 --populations 2 --seed 0",
    "rollout-plan": "plan --world linear --size 200 --periods 8 --shares 0.2,0.5 --reps 4 --seed 0",
    "compare-grid": f"compare --world dilated --design blocked,graph-cluster --p 0.3 --groups 8 {SIMULATION}",
    "compare-twin": f"compare saved.safetensors --design bernoulli --p 0.3 {SIMULATION} -o out",
    "plan": f"plan --units {NETWORK} --direct 0.3 --spillover 0.2 --p 0.5 --groups 12,24 {SIMULATION} -o out",
    "sample": "sample saved.safetensors --groups 4 --seed 0 -o out",
    "twin-fit": f"fit {DATA} --treatment by_stage --seed 0 -o fitted.safetensors",
    "twin-check": f"check fitted.safetensors {NETWORK} --seed 0 -o out",
    "twin-blocks": f"fit {DATA} --treatment by_block --generator blocks --seed 0 -o out.safetensors",
    "twin-subgraph": f"fit {DATA} --treatment by_block --generator ddpm --size 8 --seed 0 -o out.safetensors",
    "study": f"study {DATA} {BLOCKED} --reps 40 --seed 0 -o out",
    "rivals": "rivals table.csv --reps 20 --seed 0 -o out",
    "demo": "demo --reps 40 --seed 0 -o out",
}
COMMANDS_WITH_EXTRA_ROWS = ("estimate", "regress", "randomization-test", "rollout", "compare")


def write_inputs():
    rng = np.random.default_rng(0)
    index = np.arange(GROUP_COUNT * GROUP_SIZE)
    group = index // GROUP_SIZE
    ranks = rng.permuted(index.reshape(GROUP_COUNT, -1) % GROUP_SIZE, axis=1).ravel()
    saturation = np.array([0, 0.25, 0.75])[group % 3]
    units = pd.DataFrame({"unit": index, "group": group, "pair": index // 2, "saturation": saturation})
    units["age"] = rng.integers(8, 14, len(index))
    units["male"] = rng.integers(2, size=len(index))
    units["by_block"] = 1 * (ranks < 6)
    units["by_coin"] = rng.integers(2, size=len(index))
    units["by_pair"] = (index + rng.integers(2, size=len(index) // 2).repeat(2)) % 2
    units["by_group"] = group % 2
    units["by_stage"] = 1 * (
        rng.permuted(ranks.reshape(GROUP_COUNT, -1), axis=1).ravel() < saturation * GROUP_SIZE
    )
    units["outcome"] = (0.2 * units.age + units.by_block + saturation + rng.gamma(2, 1, len(index))).round(3)
    units["partial"] = units.outcome.mask((units.by_block == 0) & (units.outcome < 3.4))
    units.to_csv("units.csv", index=False)
    units[["age", "male", "by_coin", "outcome"]].rename(columns={"by_coin": "treatment"}).to_csv(
        "table.csv", index=False
    )

    source = index.repeat(2)
    target = GROUP_SIZE * group[source] + rng.integers(GROUP_SIZE, size=len(source))
    edges = pd.DataFrame({"source": source, "target": target, "weight": rng.integers(1, 4, len(source)) / 2})
    edges.drop_duplicates(["source", "target"]).to_csv("edges.csv", index=False)
    np.save("draws.npy", rng.random((2048, len(index))) < 0.5)

    treated = ko.designs.Staggered([0.1, 0.3, 0.6], periods=PERIOD_COUNT).draw(len(index), rng)
    outcome = ko.worlds.Contagion().run(ko.read_experiment("units.csv", "edges.csv").network, treated, rng)
    unit, period = np.indices(outcome.shape).reshape(2, -1)
    panel = {"unit": unit, "period": period, "treatment": 1 * treated.ravel(), "outcome": outcome.ravel()}
    pd.DataFrame(panel).to_csv("panel.csv", index=False)
    shutil.copy(SAVED_TWIN, "saved.safetensors")


def capture_output(arguments):
    """The exit status, standard output and, if the command fails, its message."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        status = run_command(arguments)
    return f"status {status}\n{stdout.getvalue()}{stderr.getvalue() if status else ''}"


def digest_twin(path):
    tensors = safetensors.numpy.load_file(path).values()
    return "\n".join(sorted(hashlib.sha256(values.tobytes()).hexdigest() for values in tensors))


def record_case(name, directory):
    arguments = shlex.split(CASES[name])
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "summary.txt").write_text(capture_output(arguments))
    if "-o" not in arguments:
        if arguments[0] in COMMANDS_WITH_EXTRA_ROWS:
            (directory / "rows.json").write_text(capture_output([*arguments, "--json"]))
        return
    output = Path(arguments[arguments.index("-o") + 1])
    for path in sorted(output.glob("[!.]*")) if output.is_dir() else filter(Path.exists, [output]):
        if path.suffix == ".safetensors":
            (directory / f"{path.stem}.digests").write_text(digest_twin(path))
        else:
            shutil.copy(path, directory)
    shutil.rmtree("out", ignore_errors=True)


def main(output_directory, prefixes):
    with tempfile.TemporaryDirectory() as working_directory, contextlib.chdir(working_directory):
        write_inputs()
        for name in CASES:
            if name.startswith(tuple(prefixes) or ""):
                start = time.process_time()
                record_case(name, output_directory / name)
                print(f"{name}: {time.process_time() - start:.1f} s", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
