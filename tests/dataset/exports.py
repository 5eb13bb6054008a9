"""Builds small sources in every format, as the labelling tools write them."""

import io
import json
from pathlib import Path, PurePosixPath
from xml.sax.saxutils import escape, quoteattr

import numpy as np
from PIL import Image

from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import open_dataset
from flawgate.settings.data import DataSettings

SIZE = (96, 64)
SCRATCH = ("scratch", 12, 8, 36, 24)
PIT = ("pit", 48, 32, 72, 56)


def encode(pixels, format="PNG", orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    stream = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(stream, format, **options)
    return stream.getvalue()


def noise(seed, size=SIZE):
    return np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)


def picture(seed, format="PNG", **options):
    return encode(noise(seed), format, **options)


def write(directory, files):
    for name, content in files.items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = json.dumps(content, ensure_ascii=False) if isinstance(content, dict | list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def snapshot(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def voc_xml(boxes, size=SIZE, filename=""):
    objects = "".join(
        f"<object>\n<name>{escape(name)}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for name, x1, y1, x2, y2 in boxes
    )
    return (
        f"<annotation>\n<filename>{escape(filename)}</filename>\n"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{objects}</annotation>\n"
    )


def _beside(image, suffix):
    return str(PurePosixPath(image).with_suffix(suffix))


def _classes(labels):
    return list(dict.fromkeys(box[0] for boxes in labels.values() for box in boxes)) or ["unused"]


def voc(labels, size=SIZE):
    return {_beside(image, ".xml"): voc_xml(boxes, size, image) for image, boxes in labels.items()}


def yolo(labels, size=SIZE):
    classes, (w, h) = _classes(labels), size
    files = {"classes.txt": "\n".join(classes)}
    for image, boxes in labels.items():
        files[_beside(image, ".txt")] = "".join(
            f"{classes.index(name)} {(x1 + x2) / 2 / w} {(y1 + y2) / 2 / h} {(x2 - x1) / w} {(y2 - y1) / h}\n"
            for name, x1, y1, x2, y2 in boxes
        )
    return files


def coco(labels, size=SIZE):
    classes = _classes(labels)
    document = {
        "categories": [{"id": id, "name": name} for id, name in enumerate(classes)],
        "images": [
            {"id": id, "file_name": image, "width": size[0], "height": size[1]}
            for id, image in enumerate(labels)
        ],
        "annotations": [
            {"image_id": id, "category_id": classes.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for id, boxes in enumerate(labels.values())
            for name, x1, y1, x2, y2 in boxes
        ],
    }
    return {"export.json": document}


def labelme(labels, size=SIZE):
    return {
        _beside(image, ".json"): {
            "shapes": [
                {"label": name, "shape_type": "rectangle", "points": [[x1, y1], [x2, y2]]}
                for name, x1, y1, x2, y2 in boxes
            ],
            "imagePath": image,
            "imageWidth": size[0],
            "imageHeight": size[1],
        }
        for image, boxes in labels.items()
    }


def cvat(labels, size=SIZE):
    images = "".join(
        f'<image name={quoteattr(image)} width="{size[0]}" height="{size[1]}">\n'
        + "".join(
            f'<box label={quoteattr(name)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>\n'
            for name, x1, y1, x2, y2 in boxes
        )
        + "</image>\n"
        for image, boxes in labels.items()
    )
    return {"annotations.xml": f"<annotations>\n{images}</annotations>\n"}


def region(box, size=SIZE, **extra):
    name, x1, y1, x2, y2 = box
    w, h = (size[0] or SIZE[0]) / 100, (size[1] or SIZE[1]) / 100
    value = {"x": x1 / w, "y": y1 / h, "width": (x2 - x1) / w, "height": (y2 - y1) / h}
    return {
        "type": "rectanglelabels",
        "value": {**value, "rectanglelabels": [name], **extra},
        "original_width": size[0],
        "original_height": size[1],
    }


def label_studio(labels, size=SIZE):
    tasks = [
        {"data": {"image": image}, "annotations": [{"result": [region(box, size) for box in boxes]}]}
        for image, boxes in labels.items()
    ]
    return {"export.json": tasks}


FORMATS = [voc, yolo, coco, labelme, cvat, label_studio]
FORMATS_WITH_SIZES = [writer for writer in FORMATS if writer is not yolo]


class Importer:
    """Imports one new source after another into one dataset."""

    def __init__(self, root: Path):
        self.root, self.directory, self.sources = root, root / "data", 0

    def source(self, files):
        self.sources += 1
        return write(self.root / f"source{self.sources}", files)

    def __call__(self, source, settings=None, **options):
        source = self.source(source) if isinstance(source, dict) else source
        return import_source(str(source), self.directory, DataSettings(**settings or {}), **options)

    @property
    def dataset(self):
        return open_dataset(self.directory)

    @property
    def boxes(self):
        """By source name: None, or a list in the form that the builders above take."""
        return {
            sample.source_name: None if sample.boxes is None else [box[:5] for box in sample.boxes]
            for sample in self.dataset.samples
        }


def reasons(findings):
    return {found.name: found.reason for found in findings}
