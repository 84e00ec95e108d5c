"""Time every command and public function at a base size and at ten times that, with peak memory.

Usage: python benchmarks/speed.py [--keep DIRECTORY] [TASK ...]

Each task runs in a new process. A command is timed from start-up, and its function within that same run; a
function that takes under five seconds is then called again, warm. Memory is summed over all processes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import knockon as ko

SIZE_MULTIPLES = (1, 10)
MAX_SECONDS_TO_REPEAT = 5
DESIGN = "--design complete --block group"
SMALL, LARGE, HUGE = (f"{name}.csv --edges {name}-edges.csv" for name in ("small", "large", "huge"))
TWO_ESTIMATORS = "--estimators horvitz-thompson,hajek"

# The base size, and the command. Those after `fit` use its twin, which is as large as its data.
COMMANDS = {
    "--help": (None, "--help"),
    "demo": (None, "demo -o out --seed 0"),
    "estimate": ("20,000 units", f"estimate {LARGE} {DESIGN} --covariates age,male"),
    "estimate, two estimators": ("100,000 units", f"estimate {HUGE} {DESIGN} {TWO_ESTIMATORS}"),
    "regress": ("20,000 units", f"regress {LARGE} {DESIGN} --covariates age,male"),
    "randomization-test": ("20,000 units", f"randomization-test {LARGE} {DESIGN} --seed 0"),
    "assign": ("20,000 units", f"assign {LARGE} --design graph-cluster --p 0.5 -o out --seed 0"),
    "rollout": ("1 million rows", "rollout panel.csv"),
    "rollout, Parquet": ("10 million rows", "rollout huge.parquet"),
    "fit": ("2,000 units", f"fit {SMALL} -o twin.safetensors --seed 0"),
    "sample": ("2,000 units", "sample twin.safetensors -o out --seed 0"),
    "check": (
        "2,000 units",
        "check twin.safetensors unseen.csv --edges unseen-edges.csv --train small.csv "
        "--train-edges small-edges.csv -o out --seed 0",
    ),
    "compare": ("2,000 units", f"compare twin.safetensors {DESIGN} --seed 0"),
    "plan": ("2,000 units", "plan twin.safetensors --p 0.5 --seed 0"),
    "study": ("2,000 units", f"study {SMALL} {DESIGN} -o out --seed 0"),
    "rivals": ("500 rows", "rivals table.csv -o out --seed 0"),
}

DATA = "data = ko.read_experiment('large.csv', 'large-edges.csv')"
RESULT = f"{DATA}; result = ko.estimate(data, ko.designs.Complete(block='group'))"
PANDAS = "import pandas as pd"

# The base size; the call, after whatever prepares it; and the nearest call of another library.
CALLS = {
    "read_experiment, CSV": (
        "20,000 units",
        "ko.read_experiment('large.csv', 'large-edges.csv')",
        f"{PANDAS}, igraph; igraph.Graph.DataFrame(pd.read_csv('large-edges.csv'), "
        "vertices=pd.read_csv('large.csv'), use_vids=False)",
    ),
    "read_experiment, nominations": (
        "20,000 units",
        "ko.read_experiment('wide.csv', nominations=['friend*'])",
        None,
    ),
    **{
        f"read_experiment, {name}": (
            "20,000 units",
            f"ko.read_experiment('large.{suffix}')",
            f"{PANDAS}; {peer}",
        )
        for name, suffix, peer in (
            ("Excel", "xlsx", "pd.read_excel('large.xlsx', engine='calamine')"),
            ("Stata", "dta", "pd.read_stata('large.dta')"),
            ("SPSS", "sav", "pd.read_spss('large.sav')"),
            ("Parquet", "parquet", "pd.read_parquet('large.parquet')"),
        )
    },
    "read_experiment, GraphML": (
        "20,000 units",
        "ko.read_experiment('large.graphml')",
        "import igraph; igraph.read('large.graphml')",
    ),
    "read_experiment, matrix": (
        "1 million cells",
        "ko.read_experiment(None, 'matrix.csv')",
        f"{PANDAS}, networkx; networkx.from_pandas_adjacency(pd.read_csv('matrix.csv', index_col=0)"
        ".rename(index=str))",
    ),
    **{
        f"read_experiment, {library}": (
            "20,000 units",
            f"{DATA}; units, graph = data.units(), data.to_{library}(); ko.read_experiment(units, graph)",
            None,
        )
        for library in ("networkx", "igraph", "scipy")
    },
    **{
        f"to_{library}": ("20,000 units", f"{DATA}; data.to_{library}()", None)
        for library in ("networkx", "igraph", "scipy", "polars")
    },
    "read_panel": ("1 million rows", "ko.read_panel('panel.csv')", f"{PANDAS}; pd.read_csv('panel.csv')"),
    "read_paluck": ("2,447 rows", "ko.read_paluck('paluck.tsv')", f"{PANDAS}; pd.read_table('paluck.tsv')"),
    "read_example": (None, "ko.read_example()", None),
    "load": (None, "ko.load('twin.safetensors')", None),
    "summary, to_latex and plot": (
        None,
        f"{RESULT}; result.summary(), result.to_latex(), result.plot().savefig('plot.svg')",
        None,
    ),
}


def time_call(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def run_command(command_line, start_time):
    from knockon.cli import main

    tokens = command_line.split()
    calls = []
    name = tokens[0].replace("-", "_")

    def record_call(*arguments, **options):
        function = ko.__getattr__(name)
        result, seconds = time_call(call := lambda: function(*arguments, **options))
        calls.append((call, seconds))
        return result

    setattr(ko, name, record_call)
    assert main(tokens) == 0
    timings = {"command": time.time() - float(start_time)}
    for call, seconds in calls:
        timings["function"] = time_call(call)[1] if seconds < MAX_SECONDS_TO_REPEAT else seconds
    return timings


def run_call(code, _):
    *preparation, call = code.split("; ")
    exec("\n".join(preparation), namespace := {"ko": ko})
    return {"function": min(time_call(lambda: eval(call, namespace))[1] for _ in range(2))}


def measure_task(kind, text, directory):
    import psutil

    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Path(temporary_directory, "log").open("w+") as log,
    ):
        result_path = Path(temporary_directory, "figures.json")
        command_line = [
            sys.executable,
            __file__,
            "--child",
            kind,
            text.replace("-o out", f"-o {temporary_directory}/out"),
            result_path,
        ]
        child = psutil.Popen([*command_line, str(time.time())], cwd=directory, stdout=log, stderr=log)
        peak_memory = 0
        while not (wait_result := os.wait4(child.pid, os.WNOHANG))[0]:
            with suppress(psutil.Error):
                peak_memory = max(
                    peak_memory, sum(process.memory_info().rss for process in (child, *child.children(True)))
                )
            time.sleep(0.2)
        assert not wait_result[1], Path(log.name).read_text()
        return json.loads(result_path.read_text()) | {
            "memory": max(peak_memory, 1024 * wait_result[2].ru_maxrss) / 1e9
        }


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def format_measurements(runs, key):
    digits = "{:.1f}" if key == "memory" else "{:.3g}"
    return " / ".join(digits.format(float(f"{run[key]:.2g}")) for run in runs if key in run)


def run_benchmarks(root, selected_tasks):
    directories = [root / str(multiple) for multiple in SIZE_MULTIPLES]
    for directory in directories:
        if not (directory / "huge.parquet").exists():
            subprocess.check_call(
                [sys.executable, Path(__file__).with_name("inputs.py"), directory, directory.name]
            )
    print_row("Task", "Base size", "Command", "Function", "Peer", "Peak GB")
    print_row(*["---"] * 6)
    for kind, tasks in (("command", COMMANDS), ("call", CALLS)):
        for name, (size, text, *peers) in tasks.items():
            if not selected_tasks or name.partition(",")[0].lstrip("-") in selected_tasks:
                task_directories = directories if size else directories[:1]
                knockon_runs = [measure_task(kind, text, directory) for directory in task_directories]
                peer_runs = [
                    measure_task(kind, peer, directory)
                    for peer in filter(None, peers)
                    for directory in task_directories
                ]
                times = (
                    format_measurements(knockon_runs, "command"),
                    format_measurements(knockon_runs, "function"),
                    format_measurements(peer_runs, "function"),
                )
                print_row(name, size or "", *times, format_measurements(knockon_runs, "memory"))


if __name__ == "__main__" and sys.argv[1:2] == ["--child"]:
    kind, text, result_path, start_time = sys.argv[2:]
    Path(result_path).write_text(
        json.dumps({"command": run_command, "call": run_call}[kind](text, start_time))
    )
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help="by default all")
    parser.add_argument("--keep", type=Path, help="a directory for the inputs, to reuse them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmarks((options.keep or Path(temporary_directory)).resolve(), options.tasks)
