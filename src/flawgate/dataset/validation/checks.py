"""What is checked, and what each failure tells the user."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from flawgate.dataset.validation.tables import Row, TableName
from flawgate.records import Record
from flawgate.settings.validation import ValidationSettings
from flawgate.wording import some_of

Severity = Literal["error", "warning"]


class Finding(Record):
    severity: Severity
    check: str
    """The name of its limit in the settings, where it has one."""
    message: str
    files: tuple[str, ...]
    """The source names of all the images concerned. The message names the first few."""


class Check(NamedTuple):
    table: TableName
    column: str
    message: str
    """May use `limit`, the first failing row's `value`, and `these` for the rows or files that fail."""


CHECKS = {
    "missing_files": Check(
        "images",
        "file_is_missing",
        "Image files are missing from the dataset: {these}. Restore them with `flawgate run`.",
    ),
    "min_train_boxes_per_class": Check(
        "classes", "train_boxes", "Too few boxes to learn from, under {limit} in train: {these}. Label more."
    ),
    "min_scored_boxes_per_class": Check(
        "classes",
        "scored_boxes",
        "Too few boxes to be measured, under {limit} in val or in test: {these}. "
        "Such a class's score is mostly chance, and with no test boxes it has none. Label more.",
    ),
    "max_class_imbalance": Check(
        "classes", "imbalance", "The commonest class has over {limit:g} times the boxes of {these}."
    ),
    "min_box_px": Check(
        "boxes", "short_side_px", "Boxes under {limit:g} px thick may be slips of the mouse: {these}."
    ),
    "min_network_box_px": Check(
        "boxes",
        "network_short_side_px",
        "Boxes under {limit:g} px thick at the network's input size are unlikely to be found: {these}.",
    ),
    "max_box_area_share": Check(
        "boxes", "area_share", "Boxes cover over {limit:.0%} of their image: {these}."
    ),
    "max_box_aspect_ratio": Check(
        "boxes", "aspect_ratio", "Boxes are over {limit:g} times as long as they are thick: {these}."
    ),
    "max_boxes_per_image": Check(
        "images",
        "boxes",
        "Images have over {limit} boxes: {these}. Check that these are labels, not guesses.",
    ),
    "min_good_share": Check(
        "dataset",
        "good_share",
        "Good parts are {value:.1%} of the images, under {limit:.1%}. False rejects are measured on "
        "good parts: import some, with --unlabelled-is-good if they have no label files.",
    ),
    "max_good_share": Check(
        "dataset",
        "good_share",
        "Good parts are {value:.1%} of the images, over {limit:.1%}. Check that no labels were left out.",
    ),
    "max_duplicate_share": Check(
        "duplicates",
        "share",
        "{value:.1%} of the images repeat another, over {limit:.1%}: {these}. "
        "Copies share a split, but weigh more than once in it.",
    ),
    "max_conflict_share": Check(
        "conflicts",
        "share",
        "Labels conflict on {value:.1%} of the images, where copies list different defects or one box has "
        "two classes: {these}. Correct the labels and import them again.",
    ),
    "max_look_alike_share": Check(
        "look_alikes",
        "share",
        "{value:.0%} of the val and test images closely resemble a training image: {these}. "
        "If they show the same parts, scores will be too high. Import everything into a new workspace; "
        "if this warning remains, import with --group-by or --group-table.",
    ),
    "min_contrast": Check(
        "images",
        "contrast",
        "Frames look blank, with contrast under {limit:g}: {these}. Check the camera and the light.",
    ),
    "min_contrast_with_boxes": Check(
        "images",
        "contrast_with_boxes",
        "Defects are labelled on blank frames: {these}. Remove these images, or import the right ones.",
    ),
    "max_shift": Check(
        "shifts",
        "distance",
        "The training data has shifted from the champion's: {these}. "
        "Check for a change of camera, light, product or labelling.",
    ),
}


class Rule(NamedTuple):
    """A check with its limit: a floor where the name starts with `min_`, and otherwise a ceiling."""

    name: str
    severity: Severity
    limit: float

    @property
    def check(self) -> Check:
        return CHECKS[self.name]

    def finding(self, failed: Sequence[Row]) -> Finding:
        files = tuple(dict.fromkeys(name for row in failed for name in row.files))
        subjects = [row.subject for row in failed if row.subject] or files
        these = some_of(subjects, limit=10 if self.check.table in ("classes", "shifts") else 3)
        value = failed[0].values[self.check.column]
        message = self.check.message.format(limit=self.limit, value=value, these=these)
        return Finding(severity=self.severity, check=self.name, message=message, files=files)


def rules_from(settings: ValidationSettings) -> list[Rule]:
    """Errors first."""
    return [
        Rule("missing_files", "error", 0),
        *(Rule(name, "error", limit) for name, limit in settings.stop if limit is not None),
        *(Rule(name, "warning", limit) for name, limit in settings.warn if limit is not None),
    ]
