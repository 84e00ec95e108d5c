"""The base class of every result that is saved to a directory."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path

from knockon.reporting.result import Result
from knockon.runtime.output_files import check_output_directory, write_directory


class DirectoryResult(Result):
    """A result that is saved as a fixed set of files. Subclasses list the files and render their contents."""

    @classmethod
    @abstractmethod
    def list_file_names(cls) -> Sequence[str]:
        """Return the names of all files that `save` may write."""

    @abstractmethod
    def render_files(self) -> Sequence[bytes | None]:
        """Return each file's content in the order of `list_file_names`, or None for a file to omit."""

    @classmethod
    def check_output_path(cls, output_directory: Path) -> None:
        """Raise InputError if `save` would refuse `output_directory`. Call it before a long computation."""
        check_output_directory(output_directory, cls.list_file_names())

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the files of `list_file_names` atomically.

        Args:
            folder: The output directory, which is created if necessary.

        Raises:
            InputError: If this would overwrite a file that knockon did not write, or that was edited since.
        """
        files = dict(zip(self.list_file_names(), self.render_files(), strict=True))
        write_directory(Path(folder), files)
