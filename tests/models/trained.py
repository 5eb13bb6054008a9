"""Networks after a few training steps."""

import torch

from benchmarks.training_step import CLASS_COUNT, generate_batch
from flawgate.models.network import Network
from flawgate.settings.candidate import CandidateSettings
from flawgate.training.step import TrainingStep


def briefly_trained(**settings):
    """Return a network whose confidences vary widely, so that an error in any layer changes them."""
    torch.manual_seed(0)
    network = Network(CandidateSettings(**settings), CLASS_COUNT)
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    step = TrainingStep(network, 64, 64, torch.device("cpu"))
    for _ in range(3):
        step(*generate_batch(4, 64, 64, box_count=16, box_capacity=16))
    with torch.no_grad():
        network(torch.rand(8, 3, 96, 128))
        for branch in network.model[-1].cv3:
            branch[-1].bias.zero_()
    return network.to(memory_format=torch.contiguous_format)
