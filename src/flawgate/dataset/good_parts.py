"""Decides which images of an import may become good parts."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence

from flawgate.dataset.findings import Finding, by_reason
from flawgate.dataset.intake import Intake
from flawgate.dataset.pairing import get_directory_words, stem_key
from flawgate.dataset.reading import SPLIT_LIST_REASON
from flawgate.dataset.sample import Sample
from flawgate.errors import DatasetError
from flawgate.wording import count, some_of

_MIN_CORRECTION_LIMIT, _MAX_CORRECTION_LIMIT, _CORRECTION_FRACTION = 3, 10, 0.05

_NON_LABEL_FILE = re.compile(
    r"(^|/)((readme|licen[cs]e|copying|notice|citation|changelog|requirements)[^/]*|notes\.json|obj\.data)$"
    r"|\.(md|rst|pdf|docx?|pptx?|html?|py|ipynb|sh|bat|log|ini|cfg|toml|dvc|pt|pth|onnx|mp4|avi|mov|heic)$",
    re.IGNORECASE,
)


def may_contain_labels(unused: Finding) -> bool:
    """Return True for every file but documentation, code, weights, video and lists of splits."""
    return unused.reason != SPLIT_LIST_REASON and not _NON_LABEL_FILE.search(unused.name)


def require_all_labels_read(unread: Sequence[Finding]) -> None:
    """Raise DatasetError if there is any `unread` label, since it may describe an unlabelled image."""
    if unread:
        raise DatasetError(
            "Nothing was imported. With --unlabelled-is-good, defects could be taken for good parts, "
            "because these possible labels were not read or not matched:\n"
            + "\n".join(by_reason(unread))
            + "\nConvert or rename them, or skip the files that are not labels with --exclude PATTERN."
        )


def mark_unlabelled_good(intake: Intake, stored: Mapping[str, Sample]) -> list[Sample]:
    """Return `intake.unlabelled` as good parts, except the images that a label may describe.

    Those have a label under another name or in `stored`, or have the stem and the directory of a defective
    image, as `image/1.jpg` has for `images/1.png`.
    """

    def get_pairing_key(sample: Sample) -> tuple[str, ...]:
        return *get_directory_words(posixpath.dirname(sample.source_name)), stem_key(sample.source_name)

    labelled_ids = {sample.id for sample in intake.labelled}
    labelled_ids |= {id for id, sample in stored.items() if sample.boxes is not None}
    defective_keys = {get_pairing_key(sample) for sample in intake.labelled if sample.boxes}
    return [
        sample
        if sample.id in labelled_ids or get_pairing_key(sample) in defective_keys
        else sample.model_copy(update={"boxes": ()})
        for sample in intake.unlabelled
    ]


def check_defective_to_good(
    samples: Iterable[Sample], stored: Mapping[str, Sample], allow: bool
) -> list[str]:
    """Return a note on the `samples` that are good parts but have boxes in `stored`.

    Raises DatasetError if they are more than a few corrections, unless `allow` is set.
    """
    names = [s.source_name for s in samples if s.boxes == () and s.id in stored and stored[s.id].boxes]
    if not names:
        return []
    defective_count = sum(bool(sample.boxes) for sample in stored.values())
    limit = min(
        _MAX_CORRECTION_LIMIT, max(_MIN_CORRECTION_LIMIT, int(_CORRECTION_FRACTION * defective_count))
    )
    if len(names) > limit and not allow:
        raise DatasetError(
            f"Nothing was imported: {len(names):,} of the {defective_count:,} stored defective images "
            f"would lose all their boxes and become good parts ({some_of(names)}), and the limit is {limit}. "
            "An export lists unreviewed frames exactly as it lists good parts.\n"
            "To import only the boxes, add --empty-is-unlabelled. "
            "If these images were reviewed and are good, add --allow-defective-to-good."
        )
    return [f"Changed {count(len(names), 'image')} from defective to good: {some_of(names, limit)}."]
