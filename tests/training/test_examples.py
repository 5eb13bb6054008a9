import numpy as np
import pytest
import torch

from flawgate.imaging.framing import Framing, Tiling
from flawgate.imaging.tiles import cut_tiles
from flawgate.training.augmentation import render_on_device, render_on_host, sample_views
from flawgate.training.examples import Examples, write_examples
from tests.training.data import CPU, import_single_image


def test_examples_have_the_same_colours_and_padding_as_served_inputs(tmp_path):
    pixels = np.full((50, 120, 3), (200, 90, 10), np.uint8)
    dataset, framing = (
        import_single_image(tmp_path, pixels, "0 0.5 0.5 0.5 0.5\n"),
        Framing(width=128, height=64),
    )
    examples = write_examples(dataset, dataset.samples, framing, tmp_path / "examples")
    assert tuple(examples.read_pixels(0)[0, 0]) == (200, 90, 10)
    assert (examples.read_pixels(0) == cut_tiles(pixels, framing).pixels(0)).all()
    assert examples.boxes[0].tolist() == [pytest.approx([0, 32, 13.25, 96, 39.75])]


def test_each_tiles_box_covers_the_defect_and_some_background_tiles_are_kept(tmp_path):
    pixels = np.full((64, 2000, 3), 200, np.uint8)
    pixels[30:34, 500:900] = 0
    dataset = import_single_image(tmp_path, pixels, f"0 0.35 0.5 0.2 {4 / 64}\n")
    framing = Framing(width=128, height=64, tiling=Tiling(scale=1, overlap_px=32))
    examples = write_examples(dataset, dataset.samples, framing, tmp_path / "examples")
    for index, boxes in enumerate(examples.boxes):
        _, columns = np.nonzero(examples.read_pixels(index)[..., 0] == 0)
        expected = [[0, columns.min(), 30, columns.max() + 1, 34]] if len(columns) else []
        assert boxes.round(3).tolist() == expected
    box_counts = list(map(len, examples.boxes))
    assert box_counts.count(1) >= 5
    assert 0 < box_counts.count(0) <= box_counts.count(1)


@pytest.fixture
def examples(tmp_path):
    """A red defect of class 0, a blue defect of class 1, and a good part."""
    pixels = np.full((3, 64, 160, 3), 114, np.uint8)
    pixels[0, 8:40, 20:60], pixels[1, 20:50, 100:130] = (200, 0, 0), (0, 0, 200)
    pixels.tofile(tmp_path / "examples")
    boxes = [np.array([[0, 20, 8, 60, 40]]), np.array([[1, 100, 20, 130, 50]]), np.empty((0, 5))]
    return Examples(tmp_path / "examples", 160, 64, boxes)


@pytest.mark.parametrize("mosaic_probability", [0.0, 1.0])
def test_augmented_boxes_cover_their_defect(examples, mosaic_probability):
    indices = np.arange(120) % 3
    views, rows = sample_views(examples, indices, mosaic_probability, True, np.random.default_rng(0))
    red, _, blue = np.moveaxis(render_on_host(examples, views).astype(int), 3, 0)
    is_defect = np.stack([red - blue > 60, blue - red > 60], axis=1)
    is_unlabelled = is_defect.copy()
    for image, label, x1, y1, x2, y2 in rows.round().astype(int):
        assert is_defect[image, label, y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].all()
        is_unlabelled[image, label, max(0, y1 - 1) : y2 + 1, max(0, x1 - 1) : x2 + 1] = False
    # A mosaic can show a fragment of a defect that is too small to label.
    assert is_unlabelled.sum() <= 0.05 * mosaic_probability * is_defect.sum()
    assert len(np.unique(rows[:, 2:].round(), axis=0)) > 70


@pytest.mark.parametrize(("flips", "expected_sides"), [(False, {False}), (True, {False, True})])
def test_defects_change_sides_only_with_flips(examples, flips, expected_sides):
    _, rows = sample_views(examples, np.zeros(50, int), 0.0, flips, np.random.default_rng(0))
    assert set((rows[:, 2] + rows[:, 4] > examples.width).tolist()) == expected_sides


def test_both_renderers_produce_the_same_images(examples):
    views, _ = sample_views(examples, np.arange(30) % 3, 0.5, True, np.random.default_rng(0))
    on_device = render_on_device(examples.upload_pixels(CPU), torch.from_numpy(views)).numpy()
    differences = np.abs(on_device - render_on_host(examples, views))
    # OpenCV rounds twice, and some releases quantise positions to 1/32 px.
    assert differences.mean() < 0.5
    assert differences.max() < 6
