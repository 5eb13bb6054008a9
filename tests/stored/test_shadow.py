"""What a shadow trial stored must keep opening. Never regenerate this archive.

shadow-1.zip has a stopped trial, a running one with two generated samples, and a reviewed frame.
"""

import shutil
from pathlib import Path

from flawgate.monitoring.frames import list_captured_frames, read_serial
from flawgate.registry.registry import Registry
from flawgate.registry.shadow_pointer import ShadowPointer
from flawgate.steps.shadow import get_shadow_status
from flawgate.storage.local_store import LocalStore


def test_format_1_trials_and_frame_tags_open(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("shadow-1.zip"), tmp_path)
    pointer = ShadowPointer(store := LocalStore(tmp_path))
    _, stopped, running = pointer.list_entries()
    assert (stopped.state, stopped.evidence.labelled) == ("stopped", 1)
    assert pointer.read_seen_parts(running.trial).image_ids == ("0" * 64,)
    evidence = get_shadow_status(Registry(store)).evidence
    assert (evidence.compared, evidence.crashes, evidence.pending) == (9, 1, 1)
    assert evidence.escapes.champion_only == 1
    [frame] = list_captured_frames(store)
    assert (frame.capture_reason, read_serial(store, frame.key)) == ("reviewed", "SN0")
