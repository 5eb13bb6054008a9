"""A local cache of model files."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from filelock import FileLock

from flawgate.artifacts.digests import compute_checksum
from flawgate.records import compute_digest, write_atomically
from flawgate.registry.version import ModelVersion


def cache_model_files(
    model: ModelVersion,
    cache_directory: Path,
    read_file: Callable[[str], bytes],
    extra_files: Mapping[str, bytes],
) -> Path:
    """Return a directory with exactly the model's files and `extra_files`. Valid files may be in use."""
    checksums = model.files | {name: compute_checksum(content) for name, content in extra_files.items()}
    # Keyed by digest, since registries that share a cache reuse version numbers.
    directory = cache_directory / compute_digest(checksums)
    cache_directory.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_directory / f"{directory.name}.lock"):
        _remove_invalid_files(directory, {directory / name: expected for name, expected in checksums.items()})
        for name in checksums:
            if not (directory / name).exists():
                write_atomically(directory / name, extra_files.get(name) or read_file(name))
    return directory


def _remove_invalid_files(path: Path, checksums: dict[Path, str]) -> None:
    if path.is_symlink():
        path.unlink()
    elif not path.is_dir():
        if path.exists() and checksums.get(path) != compute_checksum(path.read_bytes()):
            path.unlink()
    elif any(path in expected.parents for expected in checksums):
        for child in list(path.iterdir()):
            _remove_invalid_files(child, checksums)
    else:
        shutil.rmtree(path)
