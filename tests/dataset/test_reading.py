import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.dataset import reading
from flawgate.errors import FlawgateError
from tests.dataset.exports import (
    FORMATS,
    SCRATCH,
    Importer,
    coco,
    cvat,
    label_studio,
    labelme,
    picture,
    reasons,
    voc_xml,
)

IMAGES = {"a.png": picture(1), "other.png": picture(2)}
CHINESE = ("划痕", 12, 8, 36, 24)


@pytest.mark.parametrize("writer", FORMATS)
def test_windows_text_and_any_script_read_like_clean_files(importer, writer):
    files = {}
    for name, content in writer({"钢板 é.png": [CHINESE]}).items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
        text = text.replace(" ", "\t") if name.endswith(".txt") else text
        files[name] = "\ufeff\r\n" + text.replace("\n", "\r\n\r\n")
    importer({"钢板 e\u0301.png": picture(1), **files})
    assert importer.boxes == {"钢板 é.png": [CHINESE]}


@pytest.mark.parametrize("encoding", ["GBK", "UTF-16"])
def test_xml_is_read_in_the_encoding_it_declares(importer, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{voc_xml([CHINESE])}'
    importer(IMAGES | {"a.xml": text.encode(encoding)})
    assert importer.boxes["a.png"] == [CHINESE]


UNREADABLE = {
    "undeclared GBK": ("a.xml", voc_xml([CHINESE]).encode("gbk"), "not valid XML"),
    "cut XML": ("a.xml", voc_xml([SCRATCH])[:90], "not valid XML"),
    "empty XML": ("a.xml", "", "not valid XML"),
    "cut JSON": ("a.json", '{"shapes": [', "not valid JSON"),
    "deep JSON": ("a.json", "[" * 100_000, "not valid JSON"),
    "UTF-16 rows": ("a.txt", "0 0.5 0.5 0.1 0.1".encode("utf-16"), "not UTF-8"),
    "entity": ("a.xml", '<!DOCTYPE a [<!ENTITY e "pit">]><annotation>&e;</annotation>', "entities"),
}


@pytest.mark.parametrize(("name", "content", "reason"), UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_label_file_sets_its_image_aside(importer, name, content, reason):
    result = importer(IMAGES | {name: content}, unlabelled_is_good=True)
    assert reasons(result.set_aside)["a.png"].startswith(name)
    assert reason in reasons(result.set_aside)["a.png"]
    assert importer.boxes == {"other.png": []}


def test_an_unreadable_export_stops_the_import(importer):
    cut = json.dumps(coco({"a.png": [SCRATCH]})["export.json"])[:-9]
    with pytest.raises(FlawgateError, match=r"Cannot read export\.json: it is not valid JSON"):
        importer(IMAGES | {"export.json": cut})
    assert not importer.directory.exists()


def test_entities_in_attributes_are_not_expanded(importer):
    text = cvat({"a.png": [SCRATCH]})["annotations.xml"].replace("scratch", "&e;")
    with pytest.raises(FlawgateError, match="entities"):
        importer(IMAGES | {"annotations.xml": f'<!DOCTYPE a [<!ENTITY e "pit">]>{text}'})


def test_an_external_entity_is_not_fetched(importer, tmp_path):
    (tmp_path / "outside").write_text("private")
    doctype = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{(tmp_path / "outside").as_uri()}">]>'
    result = importer(IMAGES | {"a.xml": doctype + voc_xml([SCRATCH]).replace("scratch", "&e;")})
    assert "entities" in reasons(result.set_aside)["a.png"]
    assert "private" not in result.model_dump_json()


def test_a_label_file_over_the_limit_is_not_read(importer):
    source = importer.source(IMAGES)
    with (source / "export.json").open("wb") as file:
        file.truncate(reading.MAX_LABEL_BYTES + 1)
    with pytest.raises(FlawgateError, match=r"export\.json: the file is larger than the limit of 256 MB"):
        importer(source)


def test_clutter_is_ignored_and_other_files_are_listed(importer):
    clutter = dict.fromkeys(["__MACOSX/a.png", "._a.xml", "Thumbs.db", "labels.cache", ".DS_Store"], b"x")
    others = {"README.txt": "Shot on line 3", "a.json": {"exposure": 3}, "b.heic": b"x", "c.xml": voc_xml([])}
    result = importer(IMAGES | clutter | others | {"a.xml": voc_xml([SCRATCH])})
    assert result.ignored == 5
    assert reasons(result.unused).keys() == others.keys()
    assert reasons(result.unused)["c.xml"] == "a label file with no image"
    assert importer.boxes == {"a.png": [SCRATCH], "other.png": None}


def places_in(value):
    """Every (container, key) in a JSON document."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


ODD_VALUES = [None, True, "", "x", "\ud800", "/data/?d=", -1, 1e308, 10**400, [], [[]], [0], {}, {"x": 1}]


@pytest.mark.parametrize("writer", [coco, labelme, label_studio])
@given(data=st.data())
def test_an_odd_value_anywhere_is_read_or_refused_with_a_message(writer, data):
    ((name, document),) = writer({"a.png": [SCRATCH]}).items()
    container, key = data.draw(st.sampled_from(list(places_in(document))))
    container[key] = data.draw(st.sampled_from(ODD_VALUES))
    with tempfile.TemporaryDirectory() as root:
        importer = Importer(Path(root))
        try:
            said = importer(IMAGES | {name: json.dumps(document)}).summary()
        except FlawgateError as error:
            said = str(error)
        assert said.replace("\n", "").isprintable()
        # Only emptying a whole list says that there is no defect.
        assert importer.boxes.get("a.png") != [] or container[key] in ([], {}, "")
