"""COCO annotation and results files, read for scoring."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from flawgate.boxes import Box
from flawgate.errors import FlawgateError
from flawgate.evaluation.truth import Truth


def _as_text(value: Any) -> Any:
    """7, 7.0 and "7" are one id: tools and spreadsheets turn each into the others."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) is int else value


Id = Annotated[str, BeforeValidator(_as_text)]
Pixels = Annotated[float, Field(ge=-1e9, le=1e9)]
Length = Annotated[float, Field(ge=0, le=1e9)]


class _Entry(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Image(_Entry):
    id: Id
    group: Id | None = None


class _Category(_Entry):
    id: Id
    name: Id


class _Placed(_Entry):
    image_id: Id
    category_id: Id
    bbox: tuple[Pixels, Pixels, Length, Length]


class _Annotation(_Placed):
    iscrowd: bool | None = None


class _Result(_Placed):
    score: Annotated[float, Field(ge=0, le=1)]


class _Annotations(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


@dataclass(frozen=True)
class CocoTruth:
    """An annotation file, and the table of ids that results files refer to it by."""

    path: Path
    truth: Truth
    class_by_id: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "CocoTruth":
        file = _parse(
            path, _Annotations, "annotation file: an object with images, categories and annotations"
        )
        for kind, entries in (("image", file.images), ("category", file.categories)):
            if repeated := [
                key for key, count in Counter(entry.id for entry in entries).items() if count > 1
            ]:
                raise FlawgateError(f"{path} lists {kind} id {repeated[0]} twice. Give each its own id.")
        for index, annotation in enumerate(file.annotations):
            if annotation.iscrowd:
                raise FlawgateError(
                    f"{path}: annotations.{index} is a crowd region (iscrowd), which flawgate does not "
                    "score. Give each defect its own box, or remove the image."
                )
        class_by_id = {category.id: category.name for category in file.categories}
        # pycocotools breaks ties in confidence by image id.
        images = sorted(file.images, key=lambda image: _natural_order(image.id))
        groups = {
            image.id: f"group {image.group}" if image.group else f"image {image.id}" for image in images
        }
        boxes = _boxes_by_image(file.annotations, list(groups), class_by_id, path, path)
        return cls(path, Truth(boxes, groups, list(dict.fromkeys(class_by_id.values()))), class_by_id)

    def read_results(self, path: Path) -> dict[str, list[Box]]:
        results = _parse(path, list[_Result], "results file: a list of image_id, category_id, bbox and score")
        return _boxes_by_image(results, list(self.truth.boxes), self.class_by_id, path, self.path)


def _natural_order(key: str) -> tuple[int, str]:
    return len(key) if key.isdecimal() else 0, key


def _parse[Parsed](path: Path, shape: type[Parsed], expected: str) -> Parsed:
    try:
        return TypeAdapter(shape).validate_python(json.loads(path.read_bytes()))
    except ValidationError as error:
        problem = error.errors()[0]
        if not problem["loc"]:
            raise FlawgateError(f"{path} is not a COCO {expected}.") from error
        key = ".".join(map(str, problem["loc"]))
        found = "" if problem["type"] == "missing" else f" (found {problem['input']!r:.60})"
        raise FlawgateError(f"{path}: {key}: {problem['msg']}{found}. Expected a COCO {expected}.") from error
    except UnicodeDecodeError as error:
        raise FlawgateError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise FlawgateError(f"{path} is not valid JSON: {error}. Expected a COCO {expected}.") from error


def _boxes_by_image(
    entries: list[_Annotation] | list[_Result],
    images: list[str],
    class_by_id: dict[str, str],
    path: Path,
    truth_path: Path,
) -> dict[str, list[Box]]:
    boxes: dict[str, list[Box]] = {image: [] for image in images}
    for field, known in (("image_id", boxes), ("category_id", class_by_id)):
        if unknown := {getattr(entry, field) for entry in entries} - known.keys():
            raise FlawgateError(
                f"{path} uses {field} {_some(unknown)}, which {truth_path} does not list "
                f"(it has {_some(set(known))}). Number both from the same table."
            )
    for entry in entries:
        x, y, width, height = entry.bbox
        confidence = entry.score if isinstance(entry, _Result) else 1.0
        boxes[entry.image_id].append(
            Box(class_by_id[entry.category_id], x, y, x + width, y + height, confidence)
        )
    return boxes


def _some(ids: set[str], shown: int = 6) -> str:
    listed = ", ".join(sorted(ids, key=_natural_order)[:shown]) or "none"
    return f"{listed} and {len(ids) - shown} more" if len(ids) > shown else listed
