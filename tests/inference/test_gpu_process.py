"""The GPU process and its clients. It runs on CUDA where there is a GPU, and otherwise on the CPU."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import onnx
import psutil
import pytest
from PIL import Image

from flawgate.artifacts.model_card import NetworkInterface
from flawgate.errors import ImageError, ModelError
from flawgate.imaging.decode import decode
from flawgate.imaging.framing import Framing, Tiling
from flawgate.imaging.tiles import cut_tiles
from flawgate.inference.cuda import client
from flawgate.inference.cuda.client import GpuRuntime
from flawgate.inference.cuda.emulation import EmulatedRuntime
from flawgate.inference.detector import Proposer
from flawgate.inference.devices import get_cuda_error
from tests.dataset.exports import encode
from tests.serving.servers import wait_until

pytestmark = pytest.mark.end_to_end

DEVICE = "cpu" if get_cuda_error() else "cuda"
FRAMING = Framing(width=64, height=64, tiling=Tiling(scale=1, overlap_px=16))

# Each 2 × 2 cell is a grid point, whose confidence is its darkness. White gives NaN.
GRAPH = """
<ir_version: 9, opset_import: ["" : 18]>
cells (uint8[N, 64, 64, 3] pixels) => (float[N, 1024, 5] boxes, float[N, 1, 1, 1] embedding)
<float[1, 3, 1, 1] weight = {-0.00133, -0.00133, -0.00133}, float[1] bias = {BIAS},
 int64[3] shape = {-1, 1024, 1}, float[1, 1, 5] last = {0, 0, 0, 0, 1},
 float[1, 1, 5] corners = {8, 8, 24, 40, 0}>
{
    planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
    values = Cast<to = 1>(planes)
    darkness = Conv(values, weight, bias)
    embedding = GlobalAveragePool(darkness)
    cells = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(darkness)
    flat = Reshape(cells, shape)
    confidence = Sqrt(flat)
    placed = Mul(confidence, last)
    boxes = Add(placed, corners)
}
"""


def write_network(path, bias=1.0):
    onnx.save(onnx.parser.parse_model(GRAPH.replace("BIAS", str(bias))), path)
    return path


def create_image(seed, width=64, height=64):
    """Five grey levels, far from the confidence thresholds of the tests."""
    cells = np.random.default_rng(seed).integers(0, 5, (height // 2, width // 2, 1), np.uint8) * 60
    return cells.repeat(2, 0).repeat(2, 1).repeat(3, 2)


def assert_matches_emulation(runtime, path, image, min_confidence=0.8):
    tiles = cut_tiles(image, FRAMING)
    actual = runtime.run_tiles(tiles, min_confidence)
    expected = EmulatedRuntime(path, FRAMING).run_tiles(tiles, min_confidence)
    assert 0 < len(expected.rows) < 1024 * len(tiles)
    np.testing.assert_array_equal(actual.tile_indices, expected.tile_indices)
    np.testing.assert_allclose(actual.rows, expected.rows, atol=0.005)
    np.testing.assert_allclose(actual.outputs["embedding"], expected.outputs["embedding"], atol=0.002)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_network(tmp_path_factory.mktemp("network") / "model.onnx")


@pytest.fixture(scope="module")
def runtime(path):
    # A GPU process of its own, which these tests may kill.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client, "compute_address", lambda _: f"\0flawgate-test-{os.getpid()}".encode())
        runtime = GpuRuntime(path, FRAMING, device=DEVICE)
        yield runtime
    with suppress(ProcessLookupError):
        os.kill(runtime.process_id, signal.SIGKILL)


def test_each_caller_gets_its_own_rows_from_a_shared_batch(runtime, path):
    def check_image(seed):
        image = create_image(seed, width=[64, 100, 160][seed % 3])
        assert_matches_emulation(runtime, path, image, min_confidence=[0.4, 0.8][seed % 2])

    with ThreadPoolExecutor(12) as callers:
        list(callers.map(check_image, range(36)))


def test_a_non_finite_output_fails_only_its_own_request(runtime):
    images = [np.full((64, 64, 3), 255 * (index % 2), np.uint8) for index in range(8)]
    with ThreadPoolExecutor(8) as callers:
        os.kill(runtime.process_id, signal.SIGSTOP)
        futures = [callers.submit(runtime.run_tiles, cut_tiles(image, FRAMING), 0.5) for image in images]
        wait_until(lambda: all(future.running() for future in futures))
        os.kill(runtime.process_id, signal.SIGCONT)
    assert [len(future.result().rows) for future in futures[::2]] == [1024] * 4
    errors = {str(future.exception()) for future in futures[1::2]}
    assert errors == {"Model output for tile 0 contains NaN or infinity."}


def test_a_frame_of_many_tiles_is_cut_on_the_device(runtime, path):
    for seed, width in enumerate([400, 352, 448]):
        assert_matches_emulation(runtime, path, create_image(seed, width, 304))


def test_a_large_jpeg_is_decoded_on_the_device_and_uploaded_once(runtime, monkeypatch):
    monkeypatch.setattr(client, "MIN_DEVICE_FRAME_PIXELS", 100_000)
    proposer = Proposer(runtime, NetworkInterface(classes=("pit",), framing=FRAMING, window=None))
    contents = [encode(Image.fromarray(create_image(seed, 400, 304)), "JPEG", quality=98) for seed in (0, 1)]
    runtime.verify_jpeg_decoder(contents)
    frames = [proposer.decode_image(content) for content in contents]
    assert len(runtime._decoded_frames) == 2
    for content, pixels in zip(contents, frames, strict=True):
        np.testing.assert_allclose(pixels.astype(int), decode(content), atol=3)
        on_device, uploaded = (runtime.run_tiles(cut_tiles(x, FRAMING), 0.8) for x in (pixels, pixels.copy()))
        np.testing.assert_array_equal(on_device.rows, uploaded.rows)
    del frames, pixels
    assert runtime._decoded_frames == {}
    for damaged in (contents[0][:-999], contents[0][:-200] + b"\xff\xc4\x00" + contents[0][-197:]):
        with pytest.raises(ImageError, match="not a readable image"):
            proposer.decode_image(damaged)


@pytest.mark.parametrize(("error", "is_enabled"), [(0, True), (9, False)])
def test_the_device_decodes_only_the_subsampling_at_which_it_matched_the_host(
    runtime, monkeypatch, error, is_enabled
):
    monkeypatch.setattr(client, "MIN_DEVICE_FRAME_PIXELS", 0)
    monkeypatch.setattr(client, "decode", lambda content: decode(content) + error)
    checked, other = (encode(Image.fromarray(create_image(0)), "JPEG", subsampling=mode) for mode in (2, 0))
    runtime.verify_jpeg_decoder([checked, encode(create_image(0), "PNG")])
    assert (runtime.decode_jpeg(checked) is not None) == is_enabled
    assert runtime.decode_jpeg(other) is None


def test_two_models_run_side_by_side_and_a_bad_one_harms_neither(runtime, path, tmp_path):
    other_path = write_network(tmp_path / "other.onnx", bias=1.25)
    other = GpuRuntime(other_path, FRAMING, device=DEVICE)
    onnx.save(
        onnx.parser.parse_model(GRAPH.replace("BIAS", "1").replace("Sqrt", "Cos")), tmp_path / "bad.onnx"
    )
    with pytest.raises(ModelError, match="lacks the operator Cos"):
        GpuRuntime(tmp_path / "bad.onnx", FRAMING, device=DEVICE)
    assert other.process_id == runtime.process_id
    assert_matches_emulation(other, other_path, create_image(0))
    assert_matches_emulation(runtime, path, create_image(0))


CRASHING_CLIENT = """
import os, signal, sys
from pathlib import Path
from flawgate.imaging.framing import Framing
from flawgate.inference.cuda import channel, client

client.compute_address = lambda _: f"\\0flawgate-test-{os.getppid()}".encode()
runtime = client.GpuRuntime(Path(sys.argv[1]), Framing.model_validate_json(sys.argv[2]), device=sys.argv[3])
print(runtime.process_id, flush=True)
channel.send_message(runtime._tile_channels[0].connection, (channel.Request.RUN_TILES, 1, 0.1))
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_client_that_crashes_during_a_request_leaks_nothing(runtime, path):
    process = psutil.Process(runtime.process_id)
    descriptor_count = process.num_fds()
    command = [sys.executable, "-c", CRASHING_CLIENT, path, FRAMING.model_dump_json(), DEVICE]
    assert int(subprocess.run(command, capture_output=True).stdout) == runtime.process_id
    wait_until(lambda: process.num_fds() <= descriptor_count)
    assert_matches_emulation(runtime, path, create_image(0))


def test_a_dead_gpu_process_fails_the_request_and_the_next_restarts_it(runtime, path, tmp_path):
    process_id = runtime.process_id
    os.kill(process_id, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(process_id))
    with pytest.raises(ModelError, match="The GPU process did not reply"):
        runtime.run_tiles(cut_tiles(create_image(0), FRAMING))
    path.unlink()  # as the model cache may
    assert_matches_emulation(runtime, write_network(tmp_path / "copy.onnx"), create_image(0))
    assert runtime.process_id != process_id
    write_network(path)
