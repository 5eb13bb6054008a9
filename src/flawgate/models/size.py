"""How large a network is, and how much arithmetic an image costs."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from flawgate.models.network import Network
from flawgate.records import Record
from flawgate.settings.candidate import CandidateSettings

PUBLISHED_SIDE_PX = 640


class Size(Record):
    name: str
    parameters: int
    fused_parameters: int
    gflops: float
    """Of the fused network on one 640 px image. Convolutions count whether or not they are modules."""


def compute_size(candidate: CandidateSettings, class_count: int) -> Size:
    network = Network(candidate, class_count).eval()
    built = count_parameters(network)
    network.fuse(verbose=False)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, PUBLISHED_SIDE_PX, PUBLISHED_SIDE_PX))
    return Size(
        name=candidate.title,
        parameters=built,
        fused_parameters=count_parameters(network),
        gflops=round(counter.get_total_flops() / 1e9, 2),
    )


def count_parameters(network: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
