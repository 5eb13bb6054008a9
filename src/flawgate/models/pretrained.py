"""Locates a backbone's pretrained weights. This is flawgate's only download."""

import logging
import os
from pathlib import Path

import timm
from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import disable_progress_bars

from flawgate.errors import ModelError, SettingsError, find_root_cause
from flawgate.settings.candidate import CandidateSettings

logger = logging.getLogger(__name__)

_WEIGHTS_FILE = "model.safetensors"
_MAX_TIMEOUT_SECONDS = 86_400


def find_pretrained_weights(candidate: CandidateSettings) -> Path:
    """Return the safetensors file that `candidate.pretrained` selects, downloading it if necessary."""
    if not isinstance(candidate.pretrained, str):
        return _fetch_from_hub(candidate.backbone)
    # A queued experiment runs in a copy of the workspace, which lacks the files that git ignores.
    configured_path = Path(os.environ.get("DVC_ROOT", "")) / Path(candidate.pretrained).expanduser()
    weights_path = configured_path / _WEIGHTS_FILE if configured_path.is_dir() else configured_path
    if weights_path.suffix != ".safetensors" or not weights_path.is_file():
        raise SettingsError(
            f"pretrained must be a safetensors file or a directory that contains {_WEIGHTS_FILE}, "
            f"got {configured_path}."
        )
    return weights_path


def _fetch_from_hub(backbone: str) -> Path:
    """Return the path in the Hugging Face cache. A cache hit makes no network request."""
    repository = (timm.get_pretrained_cfg(backbone) or timm.models.PretrainedCfg()).hf_hub_id
    if not repository:
        raise SettingsError(f"timm lists no pretrained weights for {backbone}. Set `pretrained: false`.")
    if isinstance(cached_path := try_to_load_from_cache(repository, _WEIGHTS_FILE), str):
        return Path(cached_path)
    logger.info("Downloading the backbone %s from Hugging Face.", repository)
    disable_progress_bars()
    # A proxy configuration may set a huge value to disable the timeout. The HTTP client overflows at 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    try:
        return Path(hf_hub_download(repository, _WEIGHTS_FILE))
    except Exception as error:  # huggingface_hub's exceptions have no common base class
        raise ModelError(
            f"Cannot download the backbone {repository} from Hugging Face: {find_root_cause(error)!r}. "
            f"Copy its {_WEIGHTS_FILE} into a local directory, and set `pretrained` to that directory. "
            "Or set `pretrained: false`, to train from scratch."
        ) from error
