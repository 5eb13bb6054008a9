"""The GPU back end, on the CPU and on a GPU if there is one, and how a back end is chosen and checked."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

from flawgate.artifacts.anomaly import ANOMALY_MAP
from flawgate.artifacts.model_card import ONNX_FILE, ModelCard
from flawgate.artifacts.withheld_precisions import WITHHELD_PRECISIONS_FILE, WithheldPrecisions
from flawgate.errors import FlawgateError
from flawgate.imaging.decode import decode
from flawgate.inference import checks, devices
from flawgate.inference.checks import load_verified_detector, verify_detector, write_check_images
from flawgate.inference.cuda.operators import OPERATORS
from flawgate.inference.detector import Detector
from flawgate.inference.devices import CPU_HALF, Backend, get_cuda_error
from flawgate.inference.streaming import map_in_parallel
from flawgate.workspace.layout import WorkspaceLayout
from tests.inference.stand_in import DARK, write_stand_in
from tests.support import free_port, run

needs_cuda = pytest.mark.skipif(bool(get_cuda_error()), reason=f"CUDA: {get_cuda_error()}")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_cuda)]


@pytest.fixture(scope="module")
def champion(demo_run, tmp_path_factory):
    return WorkspaceLayout(demo_run.root).registry.fetch_model("1", tmp_path_factory.mktemp("champion"))


@pytest.mark.parametrize("device", DEVICES)
def test_half_precision_reproduces_the_stored_results(champion, device):
    verify_detector(Detector(champion, Backend(device, "float16")), champion)


def test_the_gpu_process_needs_no_ultralytics_and_its_clients_no_pytorch():
    hidden = "import sys; sys.modules.update(ultralytics=None, timm=None, torchvision=None, openvino=None)"
    client = "import flawgate.inference.checks; assert 'torch' not in sys.modules"
    run(sys.executable, "-c", f"{hidden}; {client}; import flawgate.inference.cuda.server")


@pytest.mark.skipif(not get_cuda_error(), reason="this machine has a GPU")
def test_asking_for_cuda_where_there_is_none_is_an_error(champion, workspace):
    assert load_verified_detector(champion, "1", "auto").backend.device == "cpu"
    result = run("flawgate", "serve", "--device", "cuda", "--port", free_port(), cwd=workspace.root, status=1)
    assert "CUDA was asked for, but" in result.stderr


@needs_cuda
def test_a_gpu_is_chosen_where_there_is_one(champion):
    assert load_verified_detector(champion, "1", "auto").backend == ("cuda", "float16")


@pytest.fixture
def emulated_gpu(monkeypatch):
    monkeypatch.setattr(checks, "get_cuda_error", lambda: None)
    monkeypatch.setattr(devices, "get_cuda_error", lambda: None)
    monkeypatch.setattr(checks, "CUDA", CPU_HALF)


def remove_operator(model, monkeypatch):
    monkeypatch.delitem(OPERATORS, "Sqrt")


def list_only_float32(model, monkeypatch):
    monkeypatch.setattr(ModelCard, "precisions", ("float32",))


def withhold_float16(model, monkeypatch):
    monkeypatch.setattr(ModelCard, "precisions", ("float32", "float16"))
    WithheldPrecisions(reasons={"float16": "Recall fell."}).save(model / WITHHELD_PRECISIONS_FILE)


@pytest.mark.parametrize(
    ("change_model", "reason"),
    [
        (remove_operator, "can't be run: the GPU back end lacks the operator Sqrt"),
        (list_only_float32, "was not evaluated or gated in float16"),
        (withhold_float16, "failed the gate in float16: Recall fell"),
    ],
)
def test_an_unusable_gpu_back_end_is_skipped_unless_requested(
    emulated_gpu, monkeypatch, tmp_path, change_model, reason
):
    model = write_stand_in(tmp_path / "model")
    assert load_verified_detector(model, "1", "auto").backend == CPU_HALF
    change_model(model, monkeypatch)
    notice = load_verified_detector(model, "1", "auto").notice
    assert notice == f"Version 1 {reason} (CPU in float16), so it runs on the CPU in float32."
    with pytest.raises(FlawgateError, match=f"{reason}.*so it is not served"):
        load_verified_detector(model, "1", "cuda")


def test_a_back_end_must_reproduce_the_anomaly_scores(tmp_path):
    def add_anomaly_output(gain):
        model = onnx.load(directory / ONNX_FILE)
        del model.graph.output[1:]
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(gain), f"gain_{gain}"))
        nodes = [node for node in model.graph.node if ANOMALY_MAP not in node.output]
        del model.graph.node[:]
        model.graph.node.extend(
            [*nodes, onnx.helper.make_node("Mul", ["flat", f"gain_{gain}"], [ANOMALY_MAP])]
        )
        model.graph.output.append(onnx.helper.make_tensor_value_info(ANOMALY_MAP, 1, ["N", 1, 1]))
        onnx.save(model, directory / ONNX_FILE)

    directory = write_stand_in(tmp_path / "model")
    add_anomaly_output(gain=8)
    write_check_images(directory, {"1.png": (DARK, Detector(directory).rank_boxes(decode(DARK)))})
    verify_detector(Detector(directory, CPU_HALF), directory)
    add_anomaly_output(gain=6)
    with pytest.raises(FlawgateError, match="does not reproduce its stored result"):
        load_verified_detector(directory, "1", "cpu")


def test_a_parallel_map_keeps_order_and_bounds_its_read_ahead(tmp_path):
    detector, items = Detector(write_stand_in(tmp_path / "model"), core_count=2), iter(range(1000))
    results = map_in_parallel(detector, lambda item: -item, items)
    assert [next(results) for _ in range(50)] == [-item for item in range(50)]
    assert next(items) < 70


@pytest.mark.parametrize(("limit", "cores"), [("150000 100000", 2), ("50000 100000", 1), ("max 100000", 16)])
def test_a_containers_cpu_limit_caps_the_cores(monkeypatch, tmp_path, limit, cores):
    (tmp_path / "cpu.max").write_text(limit)
    monkeypatch.setattr(devices, "_CGROUP", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    assert devices.count_usable_cores() == cores


FIRST_CALLS_AT_ONCE = """
import sys, threading
import numpy as np
from flawgate.imaging.framing import Framing
from flawgate.inference.runtime import Runtime, openvino

pixels = openvino.opset13.parameter([1, 8, 8, 3], openvino.Type.u8)
network = openvino.Model([openvino.opset13.convert(pixels, openvino.Type.f32)], [pixels])
runtime, together = Runtime(network, Framing(width=8, height=8)), threading.Barrier(8)
tile = np.ones((8, 8, 3), np.uint8)
sys.setswitchinterval(1e-6)
threads = [threading.Thread(target=lambda: (together.wait(), print(runtime(tile).sum()))) for _ in range(8)]
for thread in threads:
    thread.start()
"""


def test_the_first_calls_in_a_process_may_come_from_several_threads_at_once():
    done = subprocess.run([sys.executable, "-c", FIRST_CALLS_AT_ONCE], capture_output=True, timeout=60)
    assert done.stdout.count(b"192.0") == 8
