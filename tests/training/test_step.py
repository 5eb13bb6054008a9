import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from benchmarks.training_step import CLASS_COUNT, generate_batch
from flawgate.models.network import Network
from flawgate.settings.candidate import CandidateSettings
from flawgate.training.augmentation import sample_views
from flawgate.training.examples import Examples
from flawgate.training.step import TrainingStep
from tests.training.data import CPU


class OperatorRecorder(TorchDispatchMode):
    """Records each operator with its arguments and results, and tensors by their shapes."""

    def __init__(self):
        super().__init__()
        self.calls, self.synchronising_operators = [], set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator.namespace == "aten":
            self.calls.append(
                (operator, tree_map_only(torch.Tensor, torch.Tensor.size, (args, kwargs, result)))
            )
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        if operator.overloadpacket in (torch.ops.aten.index, torch.ops.aten.index_put_):
            tags = any(index is not None and index.dtype == torch.bool for index in args[1])
        if tags:
            self.synchronising_operators.add(operator)
        return result


class HostReadGuard(TorchFunctionMode):
    """Rejects the transfers between host and device that bypass the dispatcher on a CPU."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert function.__name__ not in ("tolist", "numpy", "__array__", "cpu", "tensor", "new_tensor")
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    "read",
    [float, lambda x: x[x > 0], torch.nonzero, torch.unique, lambda x: bool(x > 0)],
    ids=["float", "mask", "nonzero", "unique", "branch"],
)
def test_the_recorder_detects_host_reads(read):
    with OperatorRecorder() as recorder:
        read(torch.ones(1))
    assert recorder.synchronising_operators


@pytest.mark.end_to_end
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"architecture": "fp-yolov8"},
        {"architecture": "mrp-yolo", "optimizer": "SGD"},
        {"architecture": "yolo26n"},
    ],
    ids=["flawnet", "fp-yolov8", "mrp-yolo", "yolo26n"],
)
def test_a_step_has_the_same_operators_and_shapes_on_any_batch_and_reads_no_tensor(settings):
    torch.manual_seed(0)
    pixels, rng = torch.randint(256, (3, 64, 96, 3), dtype=torch.uint8), np.random.default_rng(0)
    examples = Examples(None, 96, 64, [np.empty((0, 5))] * 3)
    step = TrainingStep(Network(CandidateSettings(**settings), CLASS_COUNT), 96, 64, CPU, pixels)
    batches = [
        (
            torch.from_numpy(sample_views(examples, np.arange(2), mosaic_probability, True, rng)[0]),
            generate_batch(2, 96, 64, box_count, 32)[1],
        )
        for mosaic_probability, box_count in [(0.5, 3), (0.0, 0), (1.0, 32)]
    ]
    step(*batches[0])  # allocates the optimiser's state
    recorders = [OperatorRecorder(), OperatorRecorder()]
    for recorder, batch in zip(recorders, batches[1:], strict=True):
        with HostReadGuard(), recorder:
            step(*batch)
        assert recorder.synchronising_operators == set()
    assert len(recorders[0].calls) > 500
    assert recorders[0].calls == recorders[1].calls


@pytest.mark.parametrize("optimizer", ["AdamW", "SGD"])
def test_only_trainable_kernels_decay_and_the_backbone_has_its_own_learning_rate(optimizer):
    network = Network(CandidateSettings(optimizer=optimizer), CLASS_COUNT)
    step = TrainingStep(network, 64, 64, CPU)
    step.set_learning_rate_factor(0.1)
    settings = {
        parameter: (pytest.approx(group["lr"]), group["weight_decay"])
        for group in step.optimizer.param_groups
        for parameter in group["params"]
    }
    expected = {
        "0.body.conv_stem.weight": None,
        "0.body.blocks.1.0.conv.weight": (0.0001, 0.05),
        "1.context.weight": (0.0002, 0.05),
        "1.context.bias": (0.0002, 0.0),
        "1.lateral.0.bn.weight": (0.0002, 0.0),
    }
    assert {name: settings.get(network.model.get_parameter(name)) for name in expected} == expected
