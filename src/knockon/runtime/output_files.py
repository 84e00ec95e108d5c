"""Atomic output files: a failed write leaves earlier outputs intact, and no foreign file is overwritten."""

import tempfile
from collections.abc import Iterable, Mapping
from hashlib import sha256
from pathlib import Path

from knockon.errors import InputError

# This file lists the digest of every file that knockon has written to its directory.
MANIFEST_NAME = ".knockon"


def write_file(path: Path, content: bytes) -> None:
    """Create or replace one file atomically."""
    _write_atomically(path.parent, {path.name: content})


def check_output_directory(output_directory: Path, file_names: Iterable[str]) -> None:
    """Raise InputError if writing `file_names` would overwrite a file that is not in the manifest."""
    check_parent_directory(output_directory)
    manifest = _read_manifest(output_directory)
    for file_name in file_names:
        path = output_directory / file_name
        if path.exists() and not _is_in_manifest(path, manifest):
            raise InputError(
                f"{path} was not written by knockon, or has been edited since. "
                "Move it, or choose another output directory."
            )


def check_parent_directory(directory: Path) -> None:
    """Raise InputError if `directory`, or its nearest existing ancestor, is a file."""
    existing_path = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not existing_path.is_dir():
        raise InputError(f"Cannot write to {directory}: {existing_path} is a file, not a directory.")


def write_directory(output_directory: Path, files: Mapping[str, bytes | None]) -> None:
    """Write several files, so that either all or none of them are replaced.

    Args:
        output_directory: Created if it does not exist.
        files: The content of each file, by name. None deletes a file that an earlier run wrote.
    """
    check_output_directory(output_directory, files)
    contents = {name: content for name, content in files.items() if content is not None}
    # The manifest is written first and keeps the earlier digests, so an interrupted run can be repeated.
    entries = set(_read_manifest(output_directory).splitlines())
    entries.update(_format_manifest_entry(name, content) for name, content in contents.items())
    manifest = "\n".join(sorted(entries)).encode()
    _write_atomically(output_directory, {MANIFEST_NAME: manifest, **contents})
    for obsolete_name in files.keys() - contents.keys():
        (output_directory / obsolete_name).unlink(missing_ok=True)


def _read_manifest(directory: Path) -> str:
    path = directory / MANIFEST_NAME
    return path.read_text(errors="replace") if path.is_file() else ""


def _is_in_manifest(path: Path, manifest: str) -> bool:
    return path.is_file() and _format_manifest_entry(path.name, path.read_bytes()) in manifest


def _format_manifest_entry(file_name: str, content: bytes) -> str:
    return f"{sha256(content).hexdigest()}  {file_name}"


def _write_atomically(directory: Path, files: Mapping[str, bytes]) -> None:
    """Write every file to a staging directory on the same file system, then rename them all."""
    is_new_directory = not directory.exists()
    parent_directory = directory.parent if is_new_directory else directory
    parent_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".knockon-", dir=parent_directory) as temporary_directory:
        staging_directory = Path(temporary_directory, "staged")
        staging_directory.mkdir()
        for name, content in files.items():
            (staging_directory / name).write_bytes(content)
        if is_new_directory:
            staging_directory.rename(directory)
            return
        try:
            for name in files:
                (staging_directory / name).replace(directory / name)
        except KeyboardInterrupt:
            # Complete the renames, so that old and new files are never mixed.
            for path in list(staging_directory.iterdir()):
                path.replace(directory / path.name)
            raise
