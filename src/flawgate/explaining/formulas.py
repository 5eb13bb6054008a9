"""Class activation maps, each from one layer's features and their gradients (channels × rows × columns)."""

from torch import Tensor


def hirescam(features: Tensor, gradients: Tensor) -> Tensor:
    """What each place adds to this score."""
    return (features * gradients).sum(0).relu()


def gradcam_plus_plus(features: Tensor, gradients: Tensor) -> Tensor:
    """Where the channels that raise this score are active, anywhere in the image."""
    rising = gradients.relu()
    # The method assumes no negative features. SiLU has some, and could bring the divisor to zero.
    totals = features.sum((1, 2), keepdim=True).relu()
    weights = (rising / (2 + totals * rising)).sum((1, 2), keepdim=True)
    return (weights * features).sum(0).relu()


METHODS = {"hirescam": hirescam, "gradcam++": gradcam_plus_plus}
