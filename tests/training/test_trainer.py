import math
import time

import numpy as np
import pytest
import torch

from flawgate.training import step, trainer
from flawgate.training.launch import run_training, select_devices
from flawgate.training.trainer import Trainer
from tests.training.data import CPU, build_job, import_small_dataset, requires_cuda

CUDA = torch.device("cuda", 0)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return import_small_dataset(tmp_path_factory.mktemp("data"), seed=1)[0]


def compute_relative_error(weights, expected, initial):
    """Return the distance between two trainings' weights, relative to the distance that `expected` moved."""
    weights, expected, initial = (
        torch.cat([tensor.flatten() for name, tensor in each.items() if name.endswith(".weight")])
        for each in (weights, expected, initial)
    )
    return float((weights - expected).norm() / (expected - initial).norm())


def test_no_box_is_dropped_however_many_an_example_has(data, tmp_path):
    job = build_job(data, tmp_path, batch_size=2, mosaic=0.0)
    job.train_examples.boxes[:] = [
        np.tile([0.0, 28, 28, 36, 36], (1000 if index == 5 else 2, 1)) for index in range(24)
    ]
    batches = [rows for _, rows in Trainer(job, CPU).generate_batches()]
    assert sum(int(rows.any(1).sum()) for rows in batches) == sum(map(len, job.train_examples.boxes))
    assert len({len(rows) for rows in batches}) == 2


def test_processes_divide_each_epoch_between_them(data, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "DistributedDataParallel", lambda network, **_: network)
    job = build_job(data, tmp_path, mosaic=0.0)
    job.train_examples.boxes[:] = [np.array([[index, 28.0, 28, 36, 36]]) for index in range(24)]
    rows = torch.cat([rows for rank in (0, 1) for _, rows in Trainer(job, CPU, rank, 2).generate_batches()])
    assert sorted(rows[rows.any(1), 1].tolist()) == list(range(24))


@pytest.mark.parametrize(("is_update", "expected_fraction"), [(True, 0.14), (False, 0)])
def test_only_an_updates_average_retains_its_initial_weights(data, tmp_path, is_update, expected_fraction):
    job = build_job(data, tmp_path, is_update=is_update)
    # A value that no step changes: 1 in the initial average, and 0 in the network.
    job.network.register_buffer("marker", torch.ones(()))
    training = Trainer(job, CPU)
    job.network.marker.zero_()
    assert float(training.train().weights["marker"]) == pytest.approx(expected_fraction, abs=1e-3)


@pytest.mark.parametrize(("final_map50", "expects_final"), [(0.6, True), (0.5, False), (0.4, False)])
def test_the_final_weights_replace_the_average_only_if_they_validate_better(
    data, tmp_path, monkeypatch, final_map50, expects_final
):
    job = build_job(data, tmp_path)
    monkeypatch.setattr(
        trainer, "compute_map50", lambda network, *_: final_map50 if network is job.network else 0.5
    )
    result, name = Trainer(job, CPU).train(), "model.1.context.weight"
    assert result.weights[name].equal(job.network.state_dict()[name]) == expects_final
    assert result.curve[-1].val_map50 == max(final_map50, 0.5)


@pytest.mark.parametrize(
    ("gpu_count", "batch_size", "side", "expected_count"),
    [(1, 64, 640, 1), (4, 16, 224, 1), (4, 32, 640, 2), (4, 64, 640, 4), (3, 64, 640, 2), (4, 16, 2048, 2)],
)
def test_each_gpu_gets_an_equal_and_large_enough_part_of_a_batch(
    monkeypatch, gpu_count, batch_size, side, expected_count
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    assert [device.index for device in select_devices(batch_size, side**2)] == list(range(expected_count))


def test_the_thread_count_follows_the_containers_cpu_limit(data, tmp_path, monkeypatch):
    (tmp_path / "cpu.max").write_text("100000 100000\n")
    monkeypatch.setattr("flawgate.inference.devices._CGROUP", tmp_path)
    monkeypatch.setattr("flawgate.training.launch.CPU_THREADS", 64)
    monkeypatch.setattr(torch, "set_num_threads", (thread_counts := []).append)
    run_training(build_job(data, tmp_path), [CPU])
    assert thread_counts == [1]


def record_parameter_sum(network, _):
    """A forward hook for each DDP process. In the fourth step, only rank 0's clock advances by an hour."""
    if not network.training:
        return
    path = network.log_directory / f"{torch.distributed.get_rank()}.log"
    with path.open("a") as file:
        print(sum(float(each.detach().double().sum()) for each in network.parameters()), file=file)
    if path.stem == "0" and len(path.read_text().split()) == 4:
        monotonic = time.monotonic
        time.monotonic = lambda: monotonic() + 3600


@pytest.mark.end_to_end
@pytest.mark.parametrize("diverges", [False, True])
def test_two_processes_on_gloo_keep_equal_weights_and_stop_together(data, tmp_path, monkeypatch, diverges):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    job = build_job(data, tmp_path, epoch_count=100_000, max_minutes=30.0)
    job.network.log_directory = tmp_path
    job.network.register_forward_pre_hook(record_parameter_sum)
    if diverges:
        job.network.model[1].context.bias.data[0] = math.nan
    result = run_training(job, [CPU, CPU])
    if diverges:
        assert result.failure == "training diverged in epoch 1. Lower its learning_rate."
    else:
        first, second = ((tmp_path / f"{rank}.log").read_text().split() for rank in (0, 1))
        assert first == second
        assert len(set(first)) == len(first) == 5
        assert result.weights.keys() == job.network.state_dict().keys()
        assert [point.epoch for point in result.curve] == [2]


@requires_cuda
@pytest.mark.parametrize(
    ("settings", "dtype"),
    [
        ({}, torch.bfloat16),
        ({"backbone": "convnext_atto"}, torch.bfloat16),
        ({"architecture": "yolov8n"}, torch.float16),
        ({"architecture": "fp-yolov8", "optimizer": "SGD"}, torch.float16),
        ({"architecture": "mrp-yolo", "optimizer": "SGD"}, torch.bfloat16),
        ({"architecture": "yolo12n"}, torch.bfloat16),
        ({"architecture": "yolo26n"}, torch.bfloat16),
    ],
    ids=str,
)
def test_every_kind_of_network_trains_in_a_cuda_graph(data, tmp_path, monkeypatch, settings, dtype):
    monkeypatch.setattr(step, "select_compute_dtype", lambda _: dtype)
    job = build_job(data, tmp_path, epoch_count=15, **settings)
    initial = job.network.model[-1].cv3[0][-1].weight.detach().clone()
    result = run_training(job, [CUDA])
    assert result.failure is None
    assert not job.network.model[-1].cv3[0][-1].weight.cpu().equal(initial)
    assert all(tensor.isfinite().all() for tensor in result.weights.values())


@requires_cuda
@pytest.mark.parametrize("optimizer", ["AdamW", "SGD"])
@pytest.mark.parametrize("is_resident", [True, False], ids=["resident", "streamed"])
def test_graph_replay_recapture_and_resuming_equal_eager_cuda(
    data, tmp_path, monkeypatch, optimizer, is_resident
):
    monkeypatch.setattr(trainer, "MAX_RESIDENT_FRACTION", 0.25 * is_resident)
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "compute_map50", lambda *_: 0.0)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)

    def train(is_eager):
        job = build_job(data, tmp_path, epoch_count=6, optimizer=optimizer)
        training = Trainer(job, CUDA)
        finish_epoch = training._finish_epoch

        def grow_capacity(*arguments):
            training._box_capacity += 32 * (training._epoch == 1)
            finish_epoch(*arguments)

        training._finish_epoch = grow_capacity
        if is_eager:
            training._run_step = lambda *batch: training._step(*(tensor.cuda() for tensor in batch))
        return training.train().weights

    initial_job = build_job(data, tmp_path)
    expected, initial = train(is_eager=True), initial_job.network.state_dict()
    initial_job.checkpoint.delete()
    assert compute_relative_error(train(is_eager=False), expected, initial) < 1e-3
    assert initial_job.checkpoint.load()["position"][0] == 5
    assert compute_relative_error(train(is_eager=False), expected, initial) < 1e-3
