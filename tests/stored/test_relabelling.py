"""What the relabelling loop stored must keep opening. Never regenerate this archive.

relabelling-format-1.zip goes on top of format-1.zip. Two generated frames were captured, sent, and annotated
through Label Studio's API; one was pulled. A third waits in the pool. tasks.json is the API's answer.
"""

import json
import shutil
from pathlib import Path

import pytest

from flawgate.dataset.changes import begin_change
from flawgate.dataset.versions import open_dataset
from flawgate.errors import FlawgateError
from flawgate.labelling.pool import gather_pool
from flawgate.labelling.pulling import merge_tasks
from flawgate.labelling.tasks import sort_tasks
from flawgate.monitoring.frames import list_captured_frames
from flawgate.settings.data import DataSettings
from flawgate.storage.local_store import LocalStore


def test_format_1_frames_and_tasks_open_and_only_the_new_work_is_pulled(tmp_path):
    for name in ("format-1.zip", "relabelling-format-1.zip"):
        shutil.unpack_archive(Path(__file__).with_name(name), tmp_path)
    tasks = sort_tasks(json.loads((tmp_path / "tasks.json").read_text()))
    store = LocalStore(tmp_path / "registry")
    [waiting] = gather_pool(open_dataset(tmp_path / "data"), store, tasks.by_image.keys()).images
    assert waiting.origin.capture_reason == "random"
    with begin_change(tmp_path / "data") as change:
        result = merge_tasks(tasks, change, store, DataSettings())
    assert (len(result.labelled), result.splits["train"], result.confirmed) == (1, 1, ())


def test_frames_of_a_newer_format_are_refused(tmp_path):
    store = LocalStore(tmp_path)
    store.write(f"captured/format-2/random/{'0' * 64}", b"frame")
    with pytest.raises(FlawgateError, match="Upgrade flawgate"):
        list_captured_frames(store)
