"""Converts the labels and images of a source to samples, and records what was repaired or set aside."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flawgate.boxes import Box
from flawgate.dataset.changes import Change
from flawgate.dataset.findings import Finding, by_reason, finding
from flawgate.dataset.fitting import fit_labels
from flawgate.dataset.labels import LabelError, Labels
from flawgate.dataset.masks import MaskLabels
from flawgate.dataset.pairing import Pair, describe_orphan, pair_labels
from flawgate.dataset.reading import Reading
from flawgate.dataset.sample import Sample
from flawgate.dataset.scanning import Scanning, Scans, scan_images
from flawgate.dataset.sources import SourceFile
from flawgate.errors import DatasetError
from flawgate.imaging.decode import Window
from flawgate.wording import count, some_of

_MIN_COVERED_FRACTION = 0.5


@dataclass
class Intake:
    window: Window | None
    labelled: list[Sample] = field(default_factory=list)
    """One for each valid label, so an image may occur twice. `boxes` is None for an unreviewed task."""
    unlabelled: list[Sample] = field(default_factory=list)
    """Images that no label file mentions."""
    repaired: list[Finding] = field(default_factory=list)
    set_aside: list[Finding] = field(default_factory=list)
    unmatched: list[Finding] = field(default_factory=list)
    """Labels and masks whose image was not found."""
    notes: list[str] = field(default_factory=list)


def create_samples(
    reading: Reading,
    masks: MaskLabels,
    images: Mapping[str, SourceFile],
    background_scan: Scanning,
    change: Change,
    window: Window | None,
    only_labelled: bool,
) -> Intake:
    """Pair, scan and validate `images`. `only_labelled` excludes those that no label mentions."""
    files = {name: file for name, file in images.items() if name not in masks.file_names}
    pairs, orphans = _pair_all_formats(reading, files)
    pairs += masks.pairs
    unmatched = [*map(describe_orphan, orphans), *masks.unmatched]
    if unmatched and not pairs:
        raise DatasetError(
            "None of the labels has its image here. Say where the images are with --images DIR.\n"
            + "\n".join(by_reason(unmatched))
        )
    paired_names = {name for pair in pairs for name in pair.images}
    selected = {name: file for name, file in files.items() if name in paired_names or not only_labelled}
    scans = scan_images(selected, background_scan, change, window)
    intake = Intake(scans.window, unmatched=unmatched, notes=list(masks.notes))
    if excluded_count := len(files) - len(selected):
        intake.notes.append(f"Left out {count(excluded_count, 'image')} that the label file does not name.")
    errors = dict(scans.faults)
    mask_boxes: dict[str, list[Box]] = defaultdict(list)
    for pair in pairs:
        if sample := _fit_pair(pair, scans, intake, errors):
            if pair.labels.is_mask:
                mask_boxes[sample.source_name] += sample.boxes or ()
            else:
                intake.labelled.append(sample)
    if mask_boxes:
        intake.labelled = _add_mask_boxes(intake.labelled, mask_boxes, scans)
    intake.labelled = [sample for sample in intake.labelled if sample.source_name not in errors]
    # A duplicate of an image whose label is invalid must not become a good part.
    invalid_ids = {scans.images[name].sample.id for name in errors if name in scans.images}
    unpaired = (scan.sample for name, scan in scans.images.items() if name not in paired_names)
    intake.unlabelled = [sample for sample in unpaired if sample.id not in invalid_ids]
    intake.repaired = [repair for repair in intake.repaired if repair.name not in errors]
    intake.set_aside = [finding(name, reason) for name, reason in sorted(errors.items())]
    return intake


def _pair_all_formats(reading: Reading, files: dict[str, SourceFile]) -> tuple[list[Pair], list[Labels]]:
    """Return the pairs and the orphan labels. Adds the images that are embedded in labels to `files`."""
    pairs, orphans = [], []
    names = list(files)
    for labels in reading.labels.values():
        paired, unpaired = pair_labels(labels, names)
        pairs += paired
        for entry in unpaired:
            if entry.embedded_image:
                files[entry.file] = entry.embedded_image
                pairs.append(Pair(entry, [entry.file]))
            else:
                orphans.append(entry)
    return pairs, orphans


def _fit_pair(pair: Pair, scans: Scans, intake: Intake, errors: dict[str, str]) -> Sample | None:
    """Return the labelled sample, or None after adding the cause to `errors`."""
    name, labels = pair.images[0], pair.labels
    image_ids = {scans.images[image].sample.id if image in scans.images else image for image in pair.images}
    if len(image_ids) > 1:
        for image in pair.images:
            errors.setdefault(image, f"{labels.file} is ambiguous: it fits {some_of(pair.images)}")
    elif scan := scans.images.get(name):
        try:
            boxes, repairs = fit_labels(labels, scan.sample.width, scan.sample.height, scan.orientation)
        except LabelError as error:
            errors.setdefault(name, f"{labels.file}: {error}")
            return None
        intake.repaired += [finding(name, repair) for repair in repairs]
        return scan.sample.model_copy(update={"boxes": boxes})
    return None


def _add_mask_boxes(samples: list[Sample], mask_boxes: Mapping[str, list[Box]], scans: Scans) -> list[Sample]:
    """Extend each sample with the mask regions that its boxes do not cover, and add the mask-only images."""
    labelled_names = {sample.source_name for sample in samples}
    mask_only = [scans.images[name].sample for name in mask_boxes if name not in labelled_names]
    extended = []
    for sample in (*samples, *mask_only):
        if sample.source_name in mask_boxes:
            boxes = sample.boxes or ()
            uncovered = [box for box in mask_boxes[sample.source_name] if not _is_covered(box, boxes)]
            sample = sample.model_copy(update={"boxes": tuple(sorted({*boxes, *uncovered}))})
        extended.append(sample)
    return extended


def _is_covered(region: Box, boxes: Sequence[Box]) -> bool:
    return any(
        max(0, min(region.x2, box.x2) - max(region.x1, box.x1))
        * max(0, min(region.y2, box.y2) - max(region.y1, box.y1))
        >= _MIN_COVERED_FRACTION * region.width * region.height
        for box in boxes
    )
