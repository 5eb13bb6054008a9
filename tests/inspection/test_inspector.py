import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from flawgate.artifacts.model_card import NetworkInterface
from flawgate.errors import ImageError, ImageTooLargeError, SettingsError
from flawgate.inspection.inspector import Inspector
from tests.inference.stand_in import DARK, FRAMING, LIGHT, write_stand_in

NETWORK = NetworkInterface(classes=("pit",), framing=FRAMING, window=None)
NETWORK_WITH_WINDOW = NETWORK.model_copy(update={"window": (0, 4095)})
GREY = np.full((64, 64), 25, np.uint8)


@pytest.fixture(scope="module")
def inspector(tmp_path_factory):
    return Inspector.load(write_stand_in(tmp_path_factory.mktemp("model") / "model"), "7", "cpu")


def encode_image(image, image_format="PNG", **options):
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


def test_a_result_serializes_to_the_documented_reply(inspector):
    detection = {"label": "pit", "confidence": pytest.approx(0.9, abs=0.01), "box_xyxy": [8, 8, 24, 40]}
    passed = {
        "model": "7",
        "verdict": "pass",
        "disposition": "pass",
        "reasons": [],
        "width": 64,
        "height": 64,
    }
    passed |= {"detections": [], "review_detections": [], "anomaly": None}
    failed = {"verdict": "fail", "disposition": "fail", "reasons": ["detection"], "detections": [detection]}
    assert inspector.inspect_image(DARK).to_dict() == passed | failed
    assert inspector.inspect_image(LIGHT).to_dict() == passed


def test_every_kind_of_input_gives_the_same_result(inspector, tmp_path):
    (path := tmp_path / "part.png").write_bytes(DARK)
    rgb = np.dstack([GREY] * 3)
    images = [path, str(path), bytearray(DARK), Image.open(path), GREY, GREY[..., None], rgb, rgb[::-1]]
    assert list(inspector.inspect_images(images)) == [inspector.inspect_image(DARK)] * len(images)


@given(
    mode=st.sampled_from(["L", "RGB", "RGBA", "P", "1"]),
    image_format=st.sampled_from(["PNG", "TIFF"]),
    orientation=st.integers(1, 8),
    is_loaded=st.booleans(),
    seed=st.integers(0, 99),
)
def test_a_pillow_image_decodes_as_its_file_does(mode, image_format, orientation, is_loaded, seed):
    source = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (6, 9, 3), np.uint8)).convert(mode)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encode_image(source, image_format, exif=exif)
    image = Image.open(io.BytesIO(content))
    if is_loaded:
        image.load()
    np.testing.assert_array_equal(NETWORK.decode_image(image), NETWORK.decode_image(content))


def test_an_array_is_rgb_and_is_copied():
    buffer = np.zeros((8, 8, 3), np.uint8)
    buffer[..., 0] = 200
    pixels, content = NETWORK.decode_image(buffer), encode_image(Image.fromarray(buffer))
    buffer[:] = 0
    np.testing.assert_array_equal(pixels, NETWORK.decode_image(content))


def test_16_bit_input_is_seen_through_the_window_and_refused_without_one():
    values = np.arange(0, 4096, 64, np.uint16).reshape(8, 8)
    for image in (values, Image.fromarray(values), encode_image(Image.fromarray(values))):
        assert NETWORK_WITH_WINDOW.decode_image(image)[[0, 7], [0, 7], 0].tolist() == [0, 251]
        with pytest.raises(ImageError, match="more than 8 bits"):
            NETWORK.decode_image(image)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (GREY / 255, "scale of an array of float64"),
        (GREY.astype(np.float32), "scale of an array of float32"),
        (GREY.astype(np.int64), "scale of an array of int64"),
        (GREY > 0, "scale of an array of bool"),
        (np.stack([GREY] * 3), r"layout of an array of shape \(3, 64, 64\)"),
        (GREY[None], "layout"),
        (np.zeros((3, 64, 3), np.uint8), "layout"),
        (np.dstack([GREY] * 4), "layout"),
        (np.dstack([GREY] * 3)[None], "layout"),
        (np.frombuffer(DARK, np.uint8), "layout"),
        (GREY[:0], "layout"),
        (Image.fromarray(GREY / np.float32(255)), "not whole numbers"),
        (Image.open(io.BytesIO(cv2.imencode(".png", np.ones((8, 8, 3), np.uint16))[1])), "keeps only 8"),
        (Image.open(io.BytesIO(DARK[:-30])), "truncated"),
        (GREY.tolist(), "got list"),
        (None, "got NoneType"),
        ("missing.png", "No such file"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_ambiguous_or_unreadable_input_gets_no_verdict(inspector, image, message):
    with pytest.raises(ImageError, match=message):
        inspector.inspect_image(image)


def test_an_array_past_the_pixel_limit_is_refused(inspector):
    with pytest.raises(ImageTooLargeError):
        inspector.inspect_image(np.broadcast_to(np.uint8(0), (10_000, 10_000)))


def test_thresholds_apply_to_one_call(inspector):
    assert inspector.inspect_image(LIGHT, {"pit": 0.05}).disposition == "fail"
    result = inspector.inspect_image(LIGHT, min_confidence=0.05)
    assert (result.disposition, result.detections, len(result.proposals)) == ("pass", [], 1)


@pytest.mark.parametrize("thresholds", [{"pits": 0.5}, {"pit": 50}, {"pit": float("nan")}])
def test_invalid_thresholds_are_refused(inspector, thresholds):
    with pytest.raises(SettingsError, match="pit"):
        inspector.inspect_image(DARK, thresholds)


def test_a_result_draws_itself(inspector):
    result = inspector.inspect_image(DARK)
    for drawing in (result.draw_detections(), Image.open(io.BytesIO(result._repr_jpeg_()))):
        assert drawing.convert("HSV").getchannel("S").getextrema()[1] > 150  # red on grey
