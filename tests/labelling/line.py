"""A small dataset, and a champion that sees a pit, always in one place, in any image with a black spot."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from flawgate.boxes import Box
from flawgate.dataset.history import remove_images
from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import open_dataset
from flawgate.monitoring.frames import FrameStore
from flawgate.registry.registry import Registry
from flawgate.settings.data import DataSettings
from flawgate.settings.relabel import RelabelSettings
from flawgate.settings.store import StoreSettings
from flawgate.steps import push_batch, relabel
from flawgate.storage.store import open_store

WIDTH, HEIGHT = 211, 97
PIT = Box("pit", 10.3, 20.7, 133.33, 61.1)


def surface(seed, spotted=True):
    """Each seed gives a picture that is no copy of another's."""
    coarse = np.random.default_rng(seed).integers(60, 250, (6, 12), np.uint8)
    grey = cv2.resize(coarse, (WIDTH, HEIGHT))
    if spotted:
        grey[40:60, 90:120] = 0
    return grey


def encoded(pixels, suffix=".png"):
    return cv2.imencode(suffix, pixels)[1].tobytes()


def voc(*boxes):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = (
        f"<object><name>{b.label}</name><bndbox>{corners.format(*b.xyxy)}</bndbox></object>" for b in boxes
    )
    return f"<annotation>{''.join(objects)}</annotation>".encode()


@dataclass
class Line:
    root: Path
    registry: Registry

    @classmethod
    def unpack(cls, root):
        shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1.zip", root)
        remove_images(root / "data", ["43.png"])  # Its one bare image.
        return cls(root, Registry(open_store(StoreSettings(), root)))

    @property
    def data(self):
        return self.root / "data"

    @property
    def dataset(self):
        return open_dataset(self.data)

    def sample(self, name):
        return next(sample for sample in self.dataset.entries.values() if sample.source_name == name)

    def add(self, files, **options):
        source = self.root / f"source-{self.dataset.version}"
        source.mkdir()
        for name, content in files.items():
            (source / name).write_bytes(content)
        return import_source(str(source), self.data, DataSettings(), **options)

    def add_bare(self, count):
        self.add({f"bare-{number}.png": encoded(surface(number)) for number in range(count)})

    def capture(self, content, capture_reason="uncertain", serial=None):
        FrameStore(self.registry.store, capture_reason, 1e9).put(content, serial)

    def push(self, **settings):
        settings = RelabelSettings(**{"suspect_share": 0.0, **settings})
        return push_batch.push_batch(self.data, settings, self.registry, self.root / "cache")

    def pull(self, **reading):
        return relabel.pull_labels(self.data, RelabelSettings(), DataSettings(**reading), self.registry)

    def status(self):
        return relabel.get_relabel_status(self.data, RelabelSettings(), self.registry)
