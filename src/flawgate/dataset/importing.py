"""Adds a directory, a zip, an export file or an S3 prefix to the dataset as a new version."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from threadpoolctl import threadpool_limits

from flawgate.dataset.changes import Change, begin_change
from flawgate.dataset.findings import Finding, by_reason, finding
from flawgate.dataset.good_parts import (
    check_defective_to_good,
    mark_unlabelled_good,
    may_contain_labels,
    require_all_labels_read,
)
from flawgate.dataset.import_result import ImportResult
from flawgate.dataset.inputs import Inputs, open_inputs
from flawgate.dataset.intake import Intake, create_samples
from flawgate.dataset.mask_pairing import find_mask_candidates
from flawgate.dataset.masks import find_unmarked_masks, read_masks
from flawgate.dataset.merging import merge_samples, remeasure
from flawgate.dataset.part_names import PartNamer
from flawgate.dataset.reading import Reading, read_labels
from flawgate.dataset.scanning import begin_scan
from flawgate.errors import DatasetError
from flawgate.imaging.decode import Window
from flawgate.settings.data import DataSettings
from flawgate.wording import count

_EXTERNAL_LINK = "a link to a directory outside the source, which is not followed"


def import_source(
    source: str,
    dataset_directory: Path,
    settings: DataSettings,
    *,
    images: Path | None = None,
    exclude: Sequence[str] = (),
    unlabelled_is_good: bool = False,
    empty_is_unlabelled: bool = False,
    allow_defective_to_good: bool = False,
    group_by: str | None = None,
    group_table: Path | None = None,
    endpoint: str | None = None,
) -> ImportResult:
    """Import `source` into `dataset_directory`. The keyword arguments are the options of `flawgate import`.

    Raises DatasetError if the import must stop. In that case, or if nothing is new, no version is made.
    """
    part_namer = PartNamer(group_by, group_table)
    with (
        # BLAS would start its own threads for each small product, which makes an import ten times slower.
        threadpool_limits(1, "blas"),
        _pause_garbage_collection(),
        begin_change(dataset_directory) as change,
        open_inputs(source, images, dataset_directory.resolve(), endpoint, exclude) as inputs,
    ):
        before = change.before
        reading, intake, unused = _read_inputs(inputs, change, settings.window, unlabelled_is_good)
        incoming = [
            sample.model_copy(update={"boxes": None}) if empty_is_unlabelled and not sample.boxes else sample
            for sample in intake.labelled
        ]
        incoming += mark_unlabelled_good(intake, before.entries) if unlabelled_is_good else intake.unlabelled
        if not incoming:
            reasons = by_reason([*intake.set_aside, *unused]) or ["  It holds no images."]
            raise DatasetError("\n".join([f"Nothing in {source} can be imported.", *reasons]))
        notes = list(reading.notes)
        if images and inputs.source.images and "masks" not in reading.labels:
            notes.append("Images were taken from --images alone, and not from the source.")
        merge = merge_samples(before, part_namer.assign_parts(incoming, notes), settings, reading.classes)
        stored_notes = [
            *intake.notes,
            *merge.notes,
            *check_defective_to_good(merge.samples, before.entries, allow_defective_to_good),
        ]
        notes += stored_notes
        if intake.window and intake.window != before.window:
            notes.append(f"Deep images are seen through the window {intake.window[0]} to {intake.window[1]}.")
        formats = tuple(sorted(reading.labels.keys() - {"unreadable"}))
        sections = {"Repaired": intake.repaired, "Conflict": merge.conflicts, "Set aside": intake.set_aside}
        after, split_notes = change.commit(
            remeasure(before, merge.samples, intake.window),
            f"Import {count(len(merge.samples), 'image')} ({', '.join(formats) or 'no labels'})",
            classes=merge.classes,
            window=intake.window,
            notes=[
                *(f"{title}: {item.name}: {item.reason}" for title in sections for item in sections[title]),
                *stored_notes,
            ],
        )
    stored = {sample.id: sample.boxes for sample in before.samples}
    added = sum(sample.id not in stored for sample in merge.samples)
    relabelled = sum(stored.get(sample.id, sample.boxes) != sample.boxes for sample in merge.samples)
    return ImportResult(
        version=after.version,
        changed=after is not before,
        formats=formats,
        added=added,
        relabelled=relabelled,
        unchanged=len(merge.samples) - added - relabelled,
        defective=sum(bool(sample.boxes) for sample in merge.samples),
        good=sum(sample.boxes == () for sample in merge.samples),
        unlabelled=sum(sample.boxes is None for sample in merge.samples),
        classes=after.classes,
        repaired=tuple(intake.repaired),
        conflicts=tuple(merge.conflicts),
        set_aside=tuple(intake.set_aside),
        unused=tuple(unused),
        ignored=inputs.source.ignored,
        notes=(*notes, *split_notes),
    )


def _read_inputs(
    inputs: Inputs, change: Change, window: Window | None, require_all_labels: bool
) -> tuple[Reading, Intake, list[Finding]]:
    """Return the labels, the samples and the unused files. `require_all_labels` rejects an unread label."""
    images = inputs.image_source.images
    candidates = [] if inputs.is_export_file else find_mask_candidates(images, inputs.label_images)
    # An export file decides which images are imported, and a mask candidate is not scanned until decided.
    deferred = images if inputs.is_export_file else {candidate.name for candidate in candidates}
    with begin_scan({name: file for name, file in images.items() if name not in deferred}, change) as scan:
        reading = read_labels(inputs.source.non_images, images)
        masks = read_masks(candidates, images | inputs.label_images, images, reading)
        # Decoding masks starts OpenCV's threads, after which the remaining scan must not fork.
        images |= {
            item.name: images[item.name]._replace(on_disk=False) for item in candidates if item.name in images
        }
        intake = create_samples(reading, masks, images, scan, change, window, inputs.is_export_file)
    if masks.pairs:
        reading.labels["masks"] = [pair.labels for pair in masks.pairs]
    links = [finding(link, _EXTERNAL_LINK) for link in sorted(inputs.source.linked_directories)]
    if require_all_labels:
        unread = [*links, *intake.unmatched, *reading.unmatched, *masks.uncertain]
        unread += filter(may_contain_labels, reading.unused)
        unread += find_unmarked_masks([sample.source_name for sample in intake.unlabelled], images)
        unread += filter(may_contain_labels, inputs.find_skipped_files())
        require_all_labels_read(unread)
    return reading, intake, [*intake.unmatched, *reading.unused, *links]


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """An import retains nearly every object that it allocates, so cycle detection is wasted time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
