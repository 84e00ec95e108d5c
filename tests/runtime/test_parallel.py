import threading
import time

import pytest

import knockon as ko
from knockon.runtime.parallel import parallel_map, resolve_worker_count
from knockon.runtime.progress import show_progress


@pytest.mark.parametrize("jobs", [0, -2])
def test_resolve_worker_count_invalid_jobs_raises(jobs):
    with pytest.raises(ko.InputError, match=f"`jobs` must be positive.*not {jobs}"):
        resolve_worker_count(jobs)


def test_parallel_map_failure_cancels_other_workers():
    started = threading.Event()
    finished = threading.Event()

    def run_task(should_fail):
        if should_fail:
            started.wait(timeout=10)
            raise ko.InputError("invalid input")
        with show_progress("waiting", 1000) as advance:
            started.set()
            for _ in range(1000):
                advance(1)
                time.sleep(0.01)
        finished.set()

    with pytest.raises(ko.InputError, match="invalid input"):
        parallel_map(run_task, [(True,), (False,)], jobs=2)
    assert not finished.is_set()
