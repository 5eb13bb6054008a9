"""Generated frames, their copies, and samples made from them."""

import hashlib
import io

import numpy as np
from PIL import Image

from flawgate.boxes import Box
from flawgate.dataset.appearance import measure_appearance
from flawgate.dataset.sample import Sample
from flawgate.dataset.versions import DatasetVersion, version_file
from flawgate.imaging.decode import decode


def as_image(values):
    return Image.fromarray(np.clip(np.rint(values), 0, 255).astype(np.uint8)).convert("RGB")


def surface(seed, size=(96, 64)):
    """A mottled surface that looks like no other."""
    rng = np.random.default_rng(seed)
    mottle = as_image(rng.normal(128, 30, (12, 12))).resize(size, Image.Resampling.BICUBIC)
    return as_image(np.asarray(mottle) + rng.normal(0, 3, (size[1], size[0], 1)))


def ring(seed, light=0.0, defect=False, side=128):
    """A ring under a fixed camera. Frames differ by noise, by a share `light` of gain, and by a small pit."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:side, :side] / side - 0.5
    radius = np.hypot(x, y)
    scene = 40 + (120 + 8 * np.sin(300 * radius)) * np.clip((0.1 - abs(radius - 0.3)) * side, 0, 1) + 20 * x
    if defect:
        angle = rng.uniform(0, 2 * np.pi)
        scene[np.hypot(x - 0.3 * np.cos(angle), y - 0.3 * np.sin(angle)) < 0.02] -= 60
    return as_image(scene * (1 + rng.uniform(-light, light)) + rng.normal(0, 3, scene.shape))


def encode(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def resize(image, scale, resample=Image.Resampling.BILINEAR):
    return image.resize((round(image.width * scale), round(image.height * scale)), resample)


def random_copy(image, rng):
    """A file of the image, in any of eight poses, at 50 to 200% of its size, as JPEG of quality 50 to 95."""
    if (pose := int(rng.integers(8))) < len(Image.Transpose):
        image = image.transpose(Image.Transpose(pose))
    if rng.random() < 0.5:
        filters = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS
        image = resize(image, 2 ** rng.uniform(-1, 1), filters[rng.integers(3)])
    return encode(image, "JPEG", quality=int(rng.integers(50, 96)))


def boxes_of(*labels):
    return tuple(Box(label, 2 + 10 * place, 5, 10 + 10 * place, 25) for place, label in enumerate(labels))


def sample_of(picture, name, boxes=(), **fields):
    """`picture` is an image, or the bytes of its file."""
    pixels = decode(picture) if isinstance(picture, bytes) else np.asarray(picture)
    return Sample(
        id=hashlib.sha256(name.encode()).hexdigest(),
        suffix=".png",
        source_name=name,
        width=pixels.shape[1],
        height=pixels.shape[0],
        boxes=boxes,
        appearance=measure_appearance(pixels),
        **fields,
    )


def save_dataset(directory, samples):
    """A dataset for steps that read its record and never open an image."""
    classes = tuple(sorted({box.label for sample in samples for box in sample.boxes or ()}))
    DatasetVersion(description="test", classes=classes, samples=tuple(samples)).save(
        version_file(directory, 1)
    )
    for sample in samples:
        (directory / sample.file).parent.mkdir(parents=True, exist_ok=True)
        (directory / sample.file).touch()
    return directory


def render_shot(part, shot, *, crop=(0, 0, 160, 160), fixture=False):
    """Render one exposure of a textured part. With `fixture`, all parts have one high-contrast shape."""
    texture = as_image(np.random.default_rng(part).normal(128, 12, (22, 22)))
    scene = np.asarray(texture.resize((176, 176), Image.Resampling.BICUBIC).crop(crop).convert("L"), float)
    if fixture:
        scene *= np.asarray(ring(0, side=len(scene)).convert("L")) / 128
    rng = np.random.default_rng([part, shot])
    return as_image(scene * (0.5 + 0.15 * shot) + rng.normal(0, 2, scene.shape))


def render_fixed_camera_shot(part, shot):
    """Render a part whose shots correlate, under lighting that varies as much as the parts do."""
    basis = np.random.default_rng(0).normal(0, 1, (3, 16, 16))
    rng = np.random.default_rng([part, shot])
    lighting = np.tensordot(rng.normal(0, 4, 3), basis, 1)
    texture = np.random.default_rng(1 + part).normal(0, 5, (16, 16))
    scene = as_image(128 + lighting + texture + rng.normal(0, 1, (16, 16)))
    return scene.resize((64, 64), Image.Resampling.NEAREST)


def save_leaking_dataset(directory):
    """Save 30 parts with 4 shots each, split by image as if the shots were different parts."""
    splits = ("train", "train", "val", "test")
    return save_dataset(
        directory,
        [
            sample_of(
                render_shot(p, s),
                f"stored/{p * 4 + s}.png",
                boxes_of("pit"),
                group=f"{p}-{s}",
                split=splits[s],
            )
            for p in range(30)
            for s in range(4)
        ],
    )
