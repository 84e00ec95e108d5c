"""Running independent tasks in threads, in processes, or on a Dask cluster.

Every kind of worker limits BLAS to one thread, so that floating-point sums have the same order everywhere.
"""

import logging
import threading
import warnings
from collections.abc import Callable, Generator, Hashable, Iterable, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor, as_completed
from contextlib import closing
from pickle import PicklingError
from typing import Any

import cloudpickle
import joblib
from threadpoolctl import threadpool_limits

from knockon.errors import InputError

log = logging.getLogger(__name__)

# Pairs of a task and its result, in order of completion. Closing the generator cancels the other tasks.
type CompletedTasks[K: Hashable, T] = Generator[tuple[K, T]]

MAX_DEFAULT_WORKER_COUNT = 8
MAX_PROCESS_POOL_ATTEMPTS = 3
CONNECTION_TIMEOUT_SECONDS = 10
WORKERS_KILLED_MESSAGE = (
    "Workers were killed repeatedly, perhaps for lack of memory. Reduce `jobs` or the population size."
)

_thread_state = threading.local()


def resolve_worker_count(jobs: int | None) -> int:
    """Return the number of workers for `jobs`: a count, -1 for every core, or None for the default."""
    if jobs is None:
        jobs = min(joblib.cpu_count(), MAX_DEFAULT_WORKER_COUNT)
    elif jobs < 1 and jobs != -1:
        raise InputError(f"`jobs` must be positive, or -1 for every core, not {jobs}.")
    return int(joblib.effective_n_jobs(jobs))


def parallel_map[T](
    function: Callable[..., T], argument_tuples: Iterable[tuple[Any, ...]], jobs: int | None
) -> list[T]:
    """Call `function(*arguments)` in threads for each of `argument_tuples`. Return the results in order."""
    calls = list(argument_tuples)
    indices = range(len(calls))
    with closing(run_in_threads(lambda index: function(*calls[index]), indices, jobs)) as completed:
        results = dict(completed)
    return [results[index] for index in indices]


def run_in_threads[K: Hashable, T](
    function: Callable[[K], T], tasks: Sequence[K], jobs: int | None
) -> CompletedTasks[K, T]:
    """Run `function` on each task in a thread pool.

    Threads have no start-up cost, but are faster only where the heavy loops release the interpreter lock.
    """
    cancellation = threading.Event()
    pool = ThreadPoolExecutor(
        resolve_worker_count(jobs), initializer=_register_cancellation, initargs=(cancellation,)
    )
    with threadpool_limits(1, user_api="blas"):
        try:
            tasks_by_future = {pool.submit(function, task): task for task in tasks}
            for future in as_completed(tasks_by_future):
                yield tasks_by_future.pop(future), future.result()
        finally:
            cancellation.set()
            pool.shutdown(cancel_futures=True)


def _register_cancellation(cancellation: threading.Event) -> None:
    _thread_state.cancellation = cancellation


def raise_if_cancelled() -> None:
    """Stop a worker thread whose caller was interrupted or has failed. Long loops call this periodically."""
    if hasattr(_thread_state, "cancellation") and _thread_state.cancellation.is_set():
        raise CancelledError


def serialize_function(function: Callable[..., Any]) -> bytes | None:
    """Pickle `function` and everything that it references. Return None if some part is not picklable."""
    try:
        return bytes(cloudpickle.dumps(function))
    except TypeError, PicklingError:
        return None


def run_in_processes[K: Hashable](
    serialized_function: bytes, tasks: Sequence[K], jobs: int | None
) -> CompletedTasks[K, Any]:
    """Run a function on each task in a process pool. If a worker is killed, a new pool runs the rest."""
    pending_tasks = dict.fromkeys(tasks)
    for _ in range(MAX_PROCESS_POOL_ATTEMPTS):
        try:
            with closing(_run_in_process_pool(serialized_function, list(pending_tasks), jobs)) as completed:
                for task, result in completed:
                    del pending_tasks[task]
                    yield task, result
            return
        except BrokenExecutor:
            log.info("A worker was killed. Its tasks will be run again.")
    raise InputError(WORKERS_KILLED_MESSAGE)


def _run_in_process_pool[K: Hashable](
    serialized_function: bytes, tasks: Sequence[K], jobs: int | None
) -> CompletedTasks[K, Any]:
    pool = joblib.Parallel(resolve_worker_count(jobs), "loky", return_as="generator_unordered", batch_size=1)
    completed = pool(joblib.delayed(_run_serialized_function)(serialized_function, task) for task in tasks)
    try:
        # `yield from completed` would close the generator before its warnings are suppressed.
        yield from (pair for pair in completed)
    finally:
        # joblib warns about the tasks that closing cancels.
        with warnings.catch_warnings(action="ignore"):
            completed.close()


def run_on_cluster[K: Hashable](
    serialized_function: bytes, tasks: Sequence[K], address: str
) -> CompletedTasks[K, Any]:
    """Run a function on each task through the Dask scheduler at `address`, which reassigns lost tasks."""
    try:
        import distributed
    except ImportError:
        raise InputError('A cluster needs Dask. Install it with: pip install "dask[distributed]"') from None
    try:
        client = distributed.Client(address, timeout=CONNECTION_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"There is no Dask scheduler at {address}: {error}") from error
    with client:
        if not client.nthreads():
            log.info("Waiting for a worker to join %s.", address)
        # Unlike scattered data, a submitted value is recomputed if its worker is lost.
        function_future = client.submit(bytes, serialized_function, pure=False)
        futures = [
            client.submit(_run_serialized_function, function_future, task, pure=False, priority=-index)
            for index, task in enumerate(tasks)
        ]
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                yield future.result()
        except distributed.KilledWorker as error:
            raise InputError(WORKERS_KILLED_MESSAGE) from error
        except CancelledError as error:
            raise InputError(f"The connection to the scheduler at {address} was lost.") from error


def _run_serialized_function[K: Hashable](serialized_function: bytes, task: K) -> tuple[K, Any]:
    function = cloudpickle.loads(serialized_function)
    # The limit is never restored, since that would lift it for other tasks in the same process.
    threadpool_limits(1, user_api="blas")
    return task, function(task)
