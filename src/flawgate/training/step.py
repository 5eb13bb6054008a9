"""One optimisation step. It has static shapes and reads no tensor on the host, so CUDA can replay it."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from flawgate.models.network import Network
from flawgate.training.augmentation import render_on_device
from flawgate.training.loss import DetectionLoss

_MAX_GRADIENT_NORM = 10.0


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32


class TrainingStep:
    def __init__(
        self, network: Network, width: int, height: int, device: torch.device, pixels: Tensor | None = None
    ) -> None:
        """Move `network` to `device`. `pixels` holds the examples, if they are resident there."""
        self.model: nn.Module = network.to(device, memory_format=torch.channels_last).train()
        """The network, or its DDP wrapper."""
        self.loss_sum = torch.zeros((), device=device)
        self.optimizer = _build_optimizer(network, device)
        self._dtype = select_compute_dtype(device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self._compute_loss = DetectionLoss(network, width, height, device)
        self._parameters = [tensor for group in self.optimizer.param_groups for tensor in group["params"]]
        self._batch_size, self._pixels = network.candidate.batch_size, pixels

    def set_learning_rate_factor(self, factor: float) -> None:
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(group["peak_lr"] * factor)
            else:
                group["lr"] = group["peak_lr"] * factor

    def load_optimizer_state(self, state: dict[int, Any]) -> None:
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})

    def __call__(self, inputs: Tensor, box_rows: Tensor) -> None:
        """Train on a batch. `inputs` is its views if the examples are resident, and otherwise its images."""
        images = inputs if self._pixels is None else render_on_device(self._pixels, inputs)
        images = images.permute(0, 3, 1, 2).contiguous(memory_format=torch.channels_last) / 255
        self.optimizer.zero_grad()
        is_mixed = self._dtype != torch.float32
        with torch.autocast(images.device.type, self._dtype, enabled=is_mixed, cache_enabled=False):
            outputs = self.model(images)
        loss = self._compute_loss(outputs, box_rows)
        self.scaler.scale(loss * self._batch_size).backward()
        self.scaler.unscale_(self.optimizer)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.loss_sum += loss.detach()


def _build_optimizer(network: Network, device: torch.device) -> torch.optim.Optimizer:
    candidate, backbone = network.candidate, network.pretrained_backbone
    backbone_factors = backbone.get_learning_rate_factors() if backbone else {}
    parameters_by_setting = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            factor = 1.0
            if parameter in backbone_factors:
                factor = candidate.backbone_learning_rate_share * backbone_factors[parameter]
            weight_decay = candidate.weight_decay if parameter.ndim > 1 else 0.0
            parameters_by_setting[candidate.learning_rate * factor, weight_decay].append(parameter)
    # A CUDA graph would capture a float learning rate as a constant.
    is_cuda = device.type == "cuda"
    groups = [
        {
            "params": parameters,
            "peak_lr": rate,
            "lr": torch.tensor(rate, device=device) if is_cuda else rate,
            "weight_decay": weight_decay,
        }
        for (rate, weight_decay), parameters in parameters_by_setting.items()
    ]
    if candidate.optimizer == "AdamW":
        return torch.optim.AdamW(groups, betas=(candidate.momentum, 0.999), fused=True, capturable=is_cuda)
    optimizer = torch.optim.SGD(groups, momentum=candidate.momentum, nesterov=True, fused=True)
    # Fused SGD leaves its buffers uninitialised if loss scaling skips the first step.
    for parameters in parameters_by_setting.values():
        optimizer.state.update(
            {tensor: {"momentum_buffer": torch.zeros_like(tensor)} for tensor in parameters}
        )
    return optimizer
