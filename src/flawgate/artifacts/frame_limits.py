"""The limits of a version's frame check."""

from flawgate.records import Record

WHITENING_FILE = "frame-whitening.npy"
"""Float32, (C + 3) × C. Its rows are a centre, a gain, a mean and a matrix, with which an embedding `x` is
whitened as `(arcsinh((x - centre) * gain) - mean) @ matrix`."""
EXPOSURES_FILE = "frame-exposures.npy"
"""Float32, (F + N) × F: a whitening matrix for F pixel statistics, then those of N frames, whitened."""


class FrameLimits(Record):
    """The defaults refuse no frame. The statistics are those of `Exposure`."""

    sizes: tuple[tuple[int, int], ...] = ()
    """Width and height. With none, any size is accepted."""
    size_tolerance: float = 0.0
    """By how much each side may differ from one of `sizes`, as the logarithm of their ratio."""
    high_bit_depth: bool | None = None
    """Whether a frame has over 8 bits a channel. None accepts both."""
    min_highlight: float = 0.0
    max_black_fraction: float = 1.0
    max_white_fraction: float = 1.0
    min_contrast: float = 0.0
    min_sharpness: float = 0.0
    min_step_ratio: float = 0.0
    min_edge_ratio: float = 0.0
    max_exposure_distance: float | None = None
    """The squared distance to the nearest frame in EXPOSURES_FILE. With None, there is no such file."""
    max_embedding_distance: float | None = None
    """The squared Mahalanobis distance of the frame's embedding. With None, there is no WHITENING_FILE."""
