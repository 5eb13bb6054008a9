"""Small datasets and jobs for the training tests."""

import pytest
import torch
from PIL import Image

from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import open_dataset
from flawgate.demo.pipes import write_pipe_images
from flawgate.imaging.framing import Framing
from flawgate.models.network import Network
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.data import DataSettings
from flawgate.steps.split import split_dataset
from flawgate.training.checkpoint import Checkpoint
from flawgate.training.examples import write_examples
from flawgate.training.job import TrainingJob

CPU = torch.device("cpu")
MINIMAL_CANDIDATE = CandidateSettings(pretrained=False, start_from=None, epochs=1, image_size=64)
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def import_single_image(directory, pixels, yolo_rows):
    (directory / "source").mkdir()
    Image.fromarray(pixels).save(directory / "source/a.png")
    (directory / "source/a.txt").write_text(yolo_rows)
    (directory / "source/classes.txt").write_text("rust\n")
    import_source(str(directory / "source"), directory / "data", DataSettings())
    return open_dataset(directory / "data")


def import_small_dataset(directory, seed):
    """Return the data directory, the path of the split lists, and the lists."""
    write_pipe_images(directory / "source", count=24, seed=seed)
    data, splits = directory / "data", directory / "split.json"
    import_source(str(directory / "source"), data, DataSettings())
    return data, splits, split_dataset(data, splits)


def build_job(data, directory, epoch_count=1, is_update=False, **settings):
    """Return a job that trains and validates on all of `data`, at 64 px."""
    dataset = open_dataset(data)
    examples = write_examples(dataset, dataset.samples, Framing(width=64, height=64), directory / "examples")
    torch.manual_seed(0)
    network = Network(CandidateSettings(**{"batch_size": 8} | settings), len(dataset.classes), defect_px=8)
    checkpoint = Checkpoint(directory, "a", "digest")
    return TrainingJob("a", network, dataset.classes, examples, examples, epoch_count, checkpoint, is_update)
