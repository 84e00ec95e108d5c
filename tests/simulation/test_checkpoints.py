"""An interrupted grid resumes from its checkpoints, and no other grid uses them."""

import errno
import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import knockon as ko
from knockon.cli import main
from knockon.designs import Draws
from knockon.estimators import ESTIMATORS
from knockon.runtime.parallel import serialize_function
from knockon.simulation import runner
from knockon.simulation.checkpoints import CheckpointStore
from knockon.simulation.replication import EstimatorError
from knockon.simulation.tasks import Task, TaskResult
from knockon.worlds import Dilated
from tests.support.simulation import compare_small_grid

CHECKPOINT_PATTERN = ".unfinished-*/*.safetensors"


class InterruptibleEstimator:
    """A Hajek estimator that raises KeyboardInterrupt at the call number in `INTERRUPT_AT_CALL`.

    That is an environment variable, because an attribute would change the digest of the pickled grid.
    """

    __name__ = "hajek"
    call_count = 0

    def __call__(self, batch):
        InterruptibleEstimator.call_count += 1
        if str(InterruptibleEstimator.call_count) == os.environ.get("INTERRUPT_AT_CALL"):
            # The main thread needs time to write the checkpoints of the completed tasks.
            time.sleep(0.2)
            raise KeyboardInterrupt
        return ESTIMATORS["hajek"](batch)


@pytest.fixture
def interrupt_grid(tmp_path, monkeypatch):
    """Return a function that interrupts the small grid after 5 of its 8 tasks and lists the checkpoints."""

    def run_until_interrupt(**options):
        monkeypatch.setattr(InterruptibleEstimator, "call_count", 0)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setenv("INTERRUPT_AT_CALL", "11")
            compare_small_grid(InterruptibleEstimator(), resume=tmp_path, jobs=1, **options)
        InterruptibleEstimator.call_count = 0
        return sorted(tmp_path.glob(".unfinished-*/*"))

    return run_until_interrupt


def test_read_results_restores_written_results(tmp_path):
    task = Task(seed=7, population_index=0, scenario_indices=(0,))
    errors = {"custom": EstimatorError("ValueError", "invalid value")}
    result = TaskResult(
        contrasts=["global"],
        inapplicable_estimators={"global": ["custom"]},
        refit_index=1,
        unit_count=30,
        notes=["A note."],
        errors=errors,
        values=np.ones((1, 6, 1, 2)),
        refit_changes=np.zeros((1, 1, 2, 1)),
    )
    store = CheckpointStore(tmp_path)
    store.write_results(task, [result])
    (restored,) = store.read_results([task])[task]
    np.testing.assert_equal(restored._asdict(), result._asdict())
    assert restored.errors["custom"].type_name == "ValueError"


@pytest.mark.slow
def test_resume_runs_only_missing_and_truncated_tasks(interrupt_grid, tmp_path, caplog):
    expected_rows = compare_small_grid(jobs=1)
    checkpoint_paths = interrupt_grid()
    assert len(checkpoint_paths) == 5
    truncated_path = checkpoint_paths[0]
    truncated_path.write_bytes(truncated_path.read_bytes()[:100])

    with caplog.at_level(logging.INFO, "knockon"):
        assert compare_small_grid(InterruptibleEstimator(), resume=tmp_path, jobs=2).equals(expected_rows)
    assert "4 of 8 tasks" in caplog.text
    assert InterruptibleEstimator.call_count == 8
    assert not any(tmp_path.iterdir())


def test_resume_without_seed_uses_seed_of_checkpoints(interrupt_grid, tmp_path):
    interrupt_grid(rng=None)
    compare_small_grid(InterruptibleEstimator(), resume=tmp_path, rng=None, jobs=1)
    assert InterruptibleEstimator.call_count == 6


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"rng": 1}, {"reps": 28}, {"effect_scale": 2}, {"min_probability": 0.05}])
def test_resume_changed_grid_runs_all_tasks(change, interrupt_grid, tmp_path):
    interrupt_grid()
    compare_small_grid(InterruptibleEstimator(), resume=tmp_path, jobs=1, **change)
    assert InterruptibleEstimator.call_count == 16


@pytest.mark.parametrize(("draws_seed", "expected_call_count"), [(0, 2), (1, 4)], ids=["same", "changed"])
def test_resume_depends_on_content_of_draws_file(draws_seed, expected_call_count, tmp_path, monkeypatch):
    def write_draws_and_compare(seed):
        monkeypatch.setattr(InterruptibleEstimator, "call_count", 0)
        draws_path = tmp_path / "draws.npy"
        np.save(draws_path, np.random.default_rng(seed).random((200, 30)) < 0.3)
        options = {"size": 30, "reps": 4, "resume": tmp_path, "jobs": 1, "rng": 0}
        ko.compare(Dilated(), Draws(draws_path), estimators=[InterruptibleEstimator()], **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setenv("INTERRUPT_AT_CALL", "3")
        write_draws_and_compare(0)
    write_draws_and_compare(draws_seed)
    assert InterruptibleEstimator.call_count == expected_call_count


def test_from_grid_depends_on_source_of_imported_module(tmp_path, monkeypatch):
    def estimator(batch):
        import user_module

        return user_module.estimate(batch)

    def open_store(module_source):
        (tmp_path / "user_module.py").write_text(module_source)
        return CheckpointStore.from_grid(tmp_path, serialize_function(estimator))

    monkeypatch.syspath_prepend(tmp_path)
    original_store = open_store("estimate = 1")
    assert open_store("estimate = 1") == original_store
    assert open_store("estimate = 2") != original_store


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("error", "exit_status", "message_count", "jobs"),
    [(OSError(errno.ENOSPC, "No space left on device"), 2, 1, "2"), (KeyboardInterrupt(), 130, 0, "1")],
)
def test_compare_command_failed_checkpoint_keeps_outputs_and_resumes(
    error, exit_status, message_count, jobs, tmp_path, monkeypatch, capfd
):
    write_bytes = Path.write_bytes

    def fail_on_third_checkpoint(path, content):
        if len(list(tmp_path.glob(CHECKPOINT_PATTERN))) < 2:
            return write_bytes(path, content)
        write_bytes(path, content[:50])
        raise error

    scenario = "--world dilated --design complete --p 0.3 --size 50 --estimators ols --contrasts global"
    command = ["compare", *scenario.split(), "--reps", "10", "--seed", "0", "-o", str(tmp_path)]
    assert main(command) == 0
    expected_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    capfd.readouterr()

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match=f"^{exit_status}$"):
        patch.setattr(runner, "MIN_COST_FOR_PROCESSES", 0)
        patch.setattr(Path, "write_bytes", fail_on_third_checkpoint)
        sys.exit(main([*command, "--jobs", jobs]))
    error_output = capfd.readouterr().err
    assert error_output.count("\n") == message_count
    assert error_output.count("No space left on device in") == message_count
    assert {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()} == expected_files

    assert main(command) == 0
    assert "2 of 10 tasks" in capfd.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected_files
