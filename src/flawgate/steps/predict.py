"""Inspects image files, and saves a drawing of each."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from flawgate.dataset.sources import IMAGE_SUFFIXES
from flawgate.errors import ImageError, InvalidFrameError
from flawgate.inference.streaming import map_in_parallel
from flawgate.inspection.inspector import Inspector
from flawgate.progress import track


def list_image_files(paths: Sequence[Path]) -> list[Path]:
    """Return the files in `paths`, and the images anywhere under the directories in `paths`."""
    files: list[Path] = []
    for path in paths:
        images = sorted(filter(_is_image, path.rglob("*"))) if path.is_dir() else [path]
        if not images:
            raise ImageError(f"There are no images in {path}.")
        files += images
    return files


def predict_files(
    inspector: Inspector, paths: Sequence[Path], output_directory: Path
) -> Iterator[dict[str, Any]]:
    """Yield the service's reply for each image, with its path. One that is not inspected has `error`."""
    output_directory.mkdir(parents=True, exist_ok=True)

    def predict_file(job: tuple[Path, str]) -> dict[str, Any]:
        path, name = job
        try:
            result = inspector.inspect_image(path)
        except InvalidFrameError as error:
            return {"image": str(path), "error": str(error), "reason": error.reason}
        except ImageError as error:
            return {"image": str(path), "error": str(error)}
        (output_directory / f"{name}.boxes.jpg").write_bytes(result.encode_drawing())
        return {"image": str(path), **result.to_dict()}

    jobs = zip(paths, _generate_unique_names(paths), strict=True)
    return track(map_in_parallel(inspector.detector, predict_file, jobs), "Predicting", len(paths))


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")


def _generate_unique_names(paths: Sequence[Path]) -> Iterator[str]:
    used_names: set[str] = set()
    for number, path in enumerate(paths, start=1):
        name = path.stem
        while name in used_names:
            name = f"{name}.{number}"
        used_names.add(name)
        yield name
