"""Checkpoints of a grid's completed tasks, from which an interrupted run can resume."""

import json
import pickletools
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Self

import safetensors
import safetensors.numpy

from knockon.runtime.output_files import check_parent_directory, write_file
from knockon.simulation.replication import EstimatorError
from knockon.simulation.tasks import Task, TaskResult

# These fields of a `TaskResult` are stored as tensors, and the others as JSON under `METADATA_KEY`.
ARRAY_FIELDS = ("values", "refit_changes")
METADATA_KEY = "results"
DIGEST_LENGTH = 20


@dataclass(frozen=True)
class CheckpointStore:
    """One file per completed task. The directory's name is a digest of the grid, so no other can use it."""

    directory: Path

    @classmethod
    def from_grid(
        cls, parent_directory: Path, serialized_grid: bytes, input_files: Iterable[Path] = ()
    ) -> Self:
        """Return the store of a pickled grid.

        A pickle holds only the names of the modules and `input_files` that it uses, so the digest includes
        their contents.
        """
        check_parent_directory(parent_directory)
        digest = sha256(version("knockon").encode() + serialized_grid)
        strings = {value for _, value, _ in pickletools.genops(serialized_grid) if isinstance(value, str)}
        for path in [*sorted(input_files), *map(_find_module_file, sorted(strings))]:
            if path and path.is_file():
                digest.update(path.read_bytes())
        return cls(parent_directory / f".unfinished-{digest.hexdigest()[:DIGEST_LENGTH]}")

    def find_latest_seed(self) -> int | None:
        """Return the seed of the most recently written checkpoint, or None if there is none."""
        paths = self.directory.glob("*.safetensors")
        latest_path = max(paths, key=lambda path: path.stat().st_mtime, default=None)
        if latest_path is None:
            return None
        seed, _, _ = latest_path.stem.partition("-")
        return int(seed)

    def write_results(self, task: Task, results: Sequence[TaskResult]) -> None:
        """Write the checkpoint of `task` atomically."""
        arrays = {}
        records = []
        for index, result in enumerate(results):
            record = result._asdict()
            for name in ARRAY_FIELDS:
                arrays[f"{name} {index}"] = record.pop(name)
            records.append(record)
        content = safetensors.numpy.save(arrays, {METADATA_KEY: json.dumps(records)})
        try:
            write_file(self._get_path(task), content)
        except OSError as error:
            message = (
                f"{error.strerror} in {self.directory.parent}. Run it again to resume from the checkpoints."
            )
            raise OSError(error.errno, message) from error

    def read_results(self, tasks: Iterable[Task]) -> dict[Task, list[TaskResult]]:
        """Return the results of the completed `tasks`. A task with a truncated file counts as incomplete."""
        results = {}
        for task in tasks:
            with suppress(FileNotFoundError, safetensors.SafetensorError):
                results[task] = _read_checkpoint(self._get_path(task))
        return results

    def delete_checkpoints(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def _get_path(self, task: Task) -> Path:
        return self.directory / f"{task.seed}-{task.population_index}-{task.scenario_indices[0]}.safetensors"


def _read_checkpoint(path: Path) -> list[TaskResult]:
    results = []
    with safetensors.safe_open(path, "numpy") as file:
        for index, record in enumerate(json.loads(file.metadata()[METADATA_KEY])):
            record["errors"] = {name: EstimatorError(*fields) for name, fields in record["errors"].items()}
            arrays = {name: file.get_tensor(f"{name} {index}") for name in ARRAY_FIELDS}
            results.append(TaskResult(**record, **arrays))
    return results


def _find_module_file(name: str) -> Path | None:
    """Return the source file of the module `name` without importing it, or None if there is none."""
    if name in sys.modules:
        file_name = getattr(sys.modules[name], "__file__", None)
    elif name.isidentifier():
        # `find_spec` would import the parent package of a dotted name.
        file_name = getattr(find_spec(name), "origin", None)
    else:
        return None
    return Path(file_name) if file_name else None
