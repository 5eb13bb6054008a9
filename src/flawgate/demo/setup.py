"""Creates a workspace with the generated dataset."""

import tempfile
from pathlib import Path

from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import newest_version
from flawgate.demo.pipes import write_pipe_images
from flawgate.errors import WorkspaceError
from flawgate.settings.data import DataSettings
from flawgate.workspace.initialization import init_workspace
from flawgate.workspace.layout import WorkspaceLayout
from flawgate.workspace.listings import GENERATED_DATA_HASH, read_tracked_data_hash
from flawgate.workspace.tracking import lock_repository, track_data_change

SAMPLES_DIRECTORY = "samples"


def set_up_demo(directory: Path) -> WorkspaceLayout:
    workspace = init_workspace(directory, params_template="demo.yaml")
    with lock_repository(workspace):  # This first records an interrupted import.
        tracked_hash, version = read_tracked_data_hash(workspace), newest_version(workspace.data)
    if tracked_hash not in (None, GENERATED_DATA_HASH) or version > (1 if tracked_hash else 0):
        raise WorkspaceError(
            f"{workspace.root} holds imported data, which the demo does not replace. "
            "Train on it with `flawgate run`, or give the demo another directory: `flawgate demo DIR`."
        )
    if not version:
        with tempfile.TemporaryDirectory() as temporary_directory, track_data_change(workspace):
            source = Path(temporary_directory) / "generated-brake-pipes"
            write_pipe_images(source)
            import_source(str(source), workspace.data, DataSettings())
    write_pipe_images(workspace.build / SAMPLES_DIRECTORY, count=8, seed=1)
    return workspace
