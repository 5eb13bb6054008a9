import numpy as np
import pytest

from tests.dataset.exports import encode, picture, reasons


def ramp(low, high):
    return encode(np.linspace(low, high, 64 * 96).astype(np.uint16).reshape(64, 96))


def grey_levels(importer):
    return [len(np.unique(importer.dataset.pixels(sample))) for sample in importer.dataset.samples]


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_the_first_deep_images_set_the_window(importer, bits):
    importer({"a.png": ramp(0, 2**bits - 1)})
    assert importer.dataset.window == (0, 2**bits - 1)
    assert grey_levels(importer) == [256]


def test_a_narrow_signal_is_stretched_whatever_a_hot_pixel_says(importer):
    values = np.linspace(29_000, 31_000, 64 * 96).astype(np.uint16).reshape(64, 96)
    values[3, 3] = 65_535
    importer({"a.png": encode(values)})
    assert grey_levels(importer)[0] > 160


def test_later_images_share_the_window(importer):
    importer({"a.png": ramp(0, 4095)})
    importer({"b.png": ramp(0, 2047)})
    assert importer.dataset.window == (0, 4095)
    assert grey_levels(importer) == [256, 128]


@pytest.mark.parametrize(
    ("first", "later", "reason"), [(4095, 65535, "lie outside"), (65535, 4095, "only the dark end")]
)
def test_a_later_image_of_another_depth_is_set_aside(importer, first, later, reason):
    importer({"a.png": ramp(0, first)})
    result = importer({"b.png": ramp(0, later), "c.png": picture(1)})
    assert reason in reasons(result.set_aside)["b.png"]
    assert importer.dataset.window == (0, first)


def test_a_new_window_in_the_settings_is_a_new_version(importer):
    source = importer.source({"a.png": ramp(0, 4095)})
    importer(source)
    assert importer(source, {"window": (0, 8191)}).version == 2
    assert grey_levels(importer) == [128]
    assert importer.dataset.samples[0].appearance.brightness == pytest.approx(64, abs=1)
