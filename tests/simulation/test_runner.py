"""A grid gives the same rows in threads, in processes and on a cluster, even if workers are killed."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

import knockon as ko
from knockon.cli import main
from knockon.estimators import ESTIMATORS
from knockon.reporting.result import to_json
from knockon.simulation import runner
from tests.support.simulation import compare_small_grid

FATAL_CALL_NUMBER = 5


@pytest.fixture(scope="module")
def expected_rows():
    return compare_small_grid(jobs=1)


def build_crashing_estimator(directory):
    """Return a Hajek estimator that kills the first worker process to call it `FATAL_CALL_NUMBER` times."""
    parent_pid = os.getpid()
    marker_path = directory / "killed"

    def hajek(batch):
        with (directory / str(os.getpid())).open("a") as call_log:
            call_log.write(".")
            call_number = call_log.tell()
        if call_number == FATAL_CALL_NUMBER and os.getpid() != parent_pid and not marker_path.exists():
            marker_path.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return ko.estimators.ESTIMATORS["hajek"](batch)

    return hajek


def build_unpicklable_estimator():
    lock = threading.Lock()

    def hajek(batch):
        with lock:
            return list(ESTIMATORS["hajek"](batch))

    return hajek


@pytest.mark.slow
def test_run_grid_on_twin_is_independent_of_worker_count(twin):
    options = {"groups": 6, "reps": 30, "populations": 3, "rng": 0}
    serial = ko.compare(twin, ko.designs.Bernoulli(0.3), jobs=1, **options)
    parallel = ko.compare(twin, ko.designs.Bernoulli(0.3), jobs=2, **options)
    assert serial.tidy().equals(parallel.tidy())
    assert serial.runs().groupby("population").truth.first().nunique() == 3


@pytest.mark.slow
def test_run_grid_killed_process_gives_same_rows(expected_rows, tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "MIN_COST_FOR_PROCESSES", 0)
    assert compare_small_grid(build_crashing_estimator(tmp_path), jobs=2).equals(expected_rows)
    assert (tmp_path / "killed").exists()


def test_run_grid_unpicklable_estimator_falls_back_to_threads(expected_rows, monkeypatch):
    monkeypatch.setattr(runner, "MIN_COST_FOR_PROCESSES", 0)
    assert compare_small_grid(build_unpicklable_estimator(), jobs=2).equals(expected_rows)


def test_run_grid_unpicklable_estimator_on_cluster_raises_before_connecting(monkeypatch):
    monkeypatch.setattr(runner, "run_on_cluster", lambda *_: pytest.fail("The tasks were submitted."))
    with pytest.raises(ko.InputError, match="picklable"):
        compare_small_grid(build_unpicklable_estimator(), cluster="tcp://scheduler.invalid:8786")


@pytest.fixture
def dask_cluster(tmp_path):
    """Start a scheduler and two workers on the loopback interface. Yield its address and the processes."""
    import distributed

    scheduler_path = tmp_path / "scheduler.json"

    def start_process(arguments):
        arguments += (
            f" --host 127.0.0.1 --dashboard-address 127.0.0.1:0 --scheduler-file {scheduler_path.name}"
        )
        command = [sys.executable, "-m", "dask", *arguments.split()]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd=tmp_path)

    scheduler = start_process("scheduler --port 0")
    processes = [scheduler, *(start_process("worker --nthreads 1 --no-nanny") for _ in range(2))]
    try:
        while not scheduler_path.exists() and scheduler.poll() is None:
            time.sleep(0.1)
        with distributed.Client(scheduler_file=scheduler_path) as client:
            client.wait_for_workers(2, timeout=120)
            address = client.scheduler.address
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_run_grid_on_cluster_gives_same_rows_with_and_without_killed_worker(
    expected_rows, dask_cluster, tmp_path, capsys
):
    address, processes = dask_cluster
    command = (
        "compare --world dilated --design bernoulli,complete --p 0.3 --groups 4,6 --estimators hajek "
        f"--reps 24 --populations 4 --contrasts both --seed 0 --json --cluster {address}"
    )
    assert main(command.split()) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(to_json(expected_rows))

    assert compare_small_grid(build_crashing_estimator(tmp_path), cluster=address).equals(expected_rows)
    assert [process.poll() for process in processes].count(-signal.SIGKILL) == 1
