"""Recognises the label files of a source, and reads each with its format's reader."""

import json
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from lxml import etree

from flawgate.dataset.findings import Finding, finding
from flawgate.dataset.formats import (
    coco,
    cvat,
    dota,
    label_studio,
    labelme,
    labelme_xml,
    mask_classes,
    ndjson,
    voc,
    yolo,
)
from flawgate.dataset.labels import MALFORMED, LabelError, LabelFile, Labels, describe
from flawgate.dataset.pairing import remove_upload_prefix, stem_key
from flawgate.dataset.sources import SourceFile, UnreadableFileError
from flawgate.errors import DatasetError
from flawgate.progress import track
from flawgate.wording import printable

MAX_LABEL_BYTES = 256 * 2**20

SPLIT_LIST_REASON = "a list of a split's images, which does not decide the split"
_UNKNOWN_FORMAT = "not an image or a label file of a known format"
_SPLIT_LIST = re.compile(r"(^|/)(ImageSets/.*|train|val|valid|trainval|test|default)\.txt$", re.IGNORECASE)


@dataclass
class Reading:
    labels: dict[str, list[Labels]] = field(default_factory=dict)
    """By the name of their format."""
    classes: list[str] = field(default_factory=list)
    """Those that the files list, used or not, in their order."""
    unused: list[Finding] = field(default_factory=list)
    unmatched: list[Finding] = field(default_factory=list)
    """Files with annotations that belong to no image entry."""
    mask_tables: dict[str, mask_classes.MaskClassTable] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_labels(files: Mapping[str, SourceFile], image_names: Collection[str]) -> Reading:
    """An unreadable file that is named after an image spoils that image. Any other stops the import."""
    reading = Reading()
    stems = {stem_key(name) for name in image_names}
    tables = _class_tables(files)
    reading.classes += [name for table in tables.values() for name in table.values()]
    reading.mask_tables = _read_mask_tables(files)
    reading.classes += [name for table in reading.mask_tables.values() for name in table.classes]
    rows = _RowReader(tables)
    for name, file in track(files.items(), "Reading labels", len(files)):
        if name in tables or name in reading.mask_tables:
            continue
        has_image = stem_key(name) in stems or stem_key(remove_upload_prefix(name)) in stems
        try:
            found = rows.read(name, file, has_image) if name.lower().endswith(".txt") else _read(name, file)
        except (UnreadableFileError, *MALFORMED) as error:
            if not has_image:
                raise _stop(name, error) from error
            found = "unreadable", LabelFile([Labels(name, sidecar=True, fault=describe(error))])
        if found is None:
            is_split_list = _SPLIT_LIST.search(name) and _lists_only_images(file, stems)
            reading.unused.append(finding(name, SPLIT_LIST_REASON if is_split_list else _UNKNOWN_FORMAT))
            continue
        format_name, content = found
        if content.labels:
            reading.labels.setdefault(format_name, []).extend(content.labels)
        reading.unmatched += [finding(name, reason) for reason in content.unmatched]
        reading.notes += [f"{name} {reason}." for reason in content.unmatched]
        reading.classes += content.classes
        reading.notes += content.notes
    return reading


def _lists_only_images(file: SourceFile, stems: Collection[str]) -> bool:
    """Return whether each line is a path or a stem. A further column, as in VOC's class lists, is a label."""
    try:
        lines = [line.strip().replace("\\", "/") for line in _text(file).splitlines()]
    except (LabelError, UnreadableFileError):
        return False
    return all(not re.search(r"[\s,;]", line) or stem_key(f"{line}.txt") in stems for line in lines)


def _read_mask_tables(files: Mapping[str, SourceFile]) -> dict[str, mask_classes.MaskClassTable]:
    tables = {}
    for name in filter(mask_classes.is_table_file, files):
        try:
            if table := mask_classes.parse_table(name, _text(files[name])):
                tables[name] = table
        except (UnreadableFileError, *MALFORMED) as error:
            raise _stop(name, error) from error
    return tables


def _stop(name: str, error: Exception) -> DatasetError:
    return DatasetError(
        f"Cannot read {name}: {printable(describe(error))}. "
        "Nothing was imported: mend or replace the file, or move it out of the source."
    )


def _read(name: str, file: SourceFile) -> tuple[str, LabelFile] | None:
    if name.lower().endswith(".xml"):
        root = _parse_xml(file.read(MAX_LABEL_BYTES))
        if root.tag == "annotation":
            if labelme_xml.is_labelme_root(root):
                return "LabelMe XML", LabelFile([labelme_xml.parse_labels(name, root)])
            return "Pascal VOC", voc.read(name, root)
        if root.tag == "annotations":
            return "CVAT", cvat.read(name, root)
    elif name.lower().endswith(".json"):
        document = _parse_json(file.read(MAX_LABEL_BYTES))
        if labelme.recognises(document):
            return "LabelMe", labelme.read(name, document, file)
        if coco.recognises(document):
            return "COCO", coco.read(name, document)
        if label_studio.is_export(document):
            return "Label Studio", label_studio.parse_export(name, document)
    elif name.lower().endswith((".ndjson", ".jsonl")):
        lines = [line for line in re.split(r"[\r\n]", _text(file)) if line.strip()]
        if lines and '"class_names"' in lines[0] and ndjson.is_dataset_record(_parse_json(lines[0])):
            return "Ultralytics NDJSON", ndjson.parse_records(name, list(map(_parse_json, lines)))
    return None


def _class_tables(files: Mapping[str, SourceFile]) -> dict[str, yolo.ClassTable]:
    tables = {}
    for name in filter(yolo.may_name_classes, files):
        try:
            if (table := yolo.read_classes(name, _text(files[name]))) is not None:
                tables[name] = table
        except (LabelError, UnreadableFileError) as error:
            raise _stop(name, error) from error
    return tables


class _RowReader:
    """Tells YOLO's text files from a README or a camera's log."""

    def __init__(self, tables: Mapping[str, yolo.ClassTable]) -> None:
        self._tables = tables
        self._by_directory: dict[str, yolo.ClassTable] = {}

    def read(self, name: str, file: SourceFile, has_image: bool) -> tuple[str, LabelFile] | None:
        try:
            text = _text(file)
        except (LabelError, UnreadableFileError):
            if has_image:
                raise
            return None
        if dota.is_dota_file(name, text):
            return "DOTA", LabelFile([dota.parse_labels(name, text)])
        has_rows = yolo.has_rows(text)
        if not has_rows and not (has_image and (self._tables or not text.strip())):
            return None
        if has_rows and not self._tables:
            if not has_image:
                return None
            raise DatasetError(
                f"{name} holds YOLO labels, and no file names their classes. Import the folder that holds "
                "data.yaml, or add a classes.txt with one name a line, in the order of the ids."
            )
        directory = posixpath.dirname(name)
        if directory not in self._by_directory:
            self._by_directory[directory] = yolo.table_for(directory, self._tables)
        return "YOLO", LabelFile([yolo.read(name, text, self._by_directory[directory])])


def _text(file: SourceFile) -> str:
    try:
        return file.read(MAX_LABEL_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise LabelError("it is not UTF-8 text. Save it as UTF-8") from None


def _parse_json(content: bytes | str) -> Any:
    try:
        return json.loads(content)
    except UnicodeDecodeError:
        raise LabelError("it is not UTF-8 text. Save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise LabelError(f"it is not valid JSON ({error})") from error


_XML = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)


def _parse_xml(content: bytes) -> etree._Element:
    try:
        root = etree.fromstring(content.lstrip(), _XML)
    except etree.XMLSyntaxError as error:
        raise LabelError(f"it is not valid XML ({error.msg})") from error
    if b"&" in content and root.getroottree().docinfo.internalDTD is not None:
        raise LabelError("it uses XML entities, which are not expanded. Write their text in their place")
    if root.nsmap:
        for element in root.iter():
            element.tag = etree.QName(element).localname
    return root
