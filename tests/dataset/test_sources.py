import io
import json
import zipfile

import pytest

from flawgate.dataset import sources
from flawgate.errors import FlawgateError
from tests.dataset.exports import PIT, SCRATCH, Importer, coco, picture, reasons, snapshot, voc, write

FILES = {"day/é.png": picture(1), "day/b.png": picture(2), "c.png": picture(3)}
FILES |= voc({"day/é.png": [SCRATCH], "day/b.png": [PIT]})


def pack(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


@pytest.fixture
def from_directory(tmp_path):
    reference = Importer(tmp_path / "elsewhere")
    reference(FILES)
    return snapshot(reference.directory)


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_a_zip_in_any_order_gives_the_same_bytes_as_its_directory(
    importer, from_directory, tmp_path, separator
):
    entries = {name.replace("/", separator): content for name, content in reversed(FILES.items())}
    importer(pack(tmp_path / "Set.ZIP", entries | {"__MACOSX/._c.png": "x", "empty/": ""}))
    assert snapshot(importer.directory) == from_directory


def test_a_bucket_gives_the_same_bytes_as_its_directory(importer, from_directory, bucket):
    objects = {f"set/{name}": content for name, content in FILES.items()} | {"set2/d.png": picture(4)}
    for key, content in objects.items():
        content = content.encode() if isinstance(content, str) else content
        bucket.client.put_object(
            bucket_name=bucket.name, object_name=key, data=io.BytesIO(content), length=len(content)
        )
    importer(f"s3://{bucket.name}/set", endpoint=bucket.endpoint)
    assert snapshot(importer.directory) == from_directory
    with pytest.raises(FlawgateError, match="no files under"):
        importer(f"s3://{bucket.name}/absent", endpoint=bucket.endpoint)


def test_a_zip_entry_that_climbs_out_is_refused(importer, tmp_path):
    with pytest.raises(FlawgateError, match="leads out of the source"):
        importer(pack(tmp_path / "set.zip", {"../a.png": picture(1)}))


def test_a_zip_over_the_limit_is_refused(importer, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(FlawgateError, match="unpacks to more than the limit"):
        importer(pack(tmp_path / "set.zip", FILES))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[:-99], "not a whole zip"),
        (lambda whole: whole[:99] + b"??" + whole[101:], "unpack"),
    ],
    ids=["cut", "corrupt"],
)
def test_a_damaged_zip_stops_the_import(importer, tmp_path, damage, message):
    path = pack(tmp_path / "set.zip", FILES)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FlawgateError, match=message):
        importer(path)
    assert not importer.directory.exists()


def test_links_out_of_the_source_are_not_followed(importer, tmp_path):
    outside = write(tmp_path / "outside", {"x.png": picture(8)} | voc({"c.png": [PIT]}))
    source = importer.source(FILES)
    for name, target in {"x.png": outside / "x.png", "c.xml": outside / "c.xml", "more": outside}.items():
        (source / name).symlink_to(target)
    (source / "loop").symlink_to(source)
    with pytest.raises(FlawgateError, match="more: a link to a directory outside the source"):
        importer(source, unlabelled_is_good=True)
    result = importer(source)
    assert importer.boxes.keys() == {"day/é.png", "day/b.png"}
    assert all("leads out of the source" in reasons(result.set_aside)[name] for name in ("x.png", "c.png"))
    assert "not followed" in reasons(result.unused)["more"]


@pytest.mark.parametrize("apart", [True, False])
def test_an_export_file_brings_only_the_images_it_names(importer, apart):
    images = importer.source({"a.png": picture(1), "b.png": picture(2)})
    export = write(importer.root / "labels" if apart else images, coco({"a.png": [PIT]})) / "export.json"
    result = importer(export, images=images if apart else None, unlabelled_is_good=True)
    assert importer.boxes == {"a.png": [PIT]}
    assert "Left out 1 image" in result.summary()


@pytest.mark.parametrize(
    ("source", "message"),
    [("absent", "no file or folder"), (".", "one inside the other"), ("a.rar", "Give a folder")],
)
def test_a_wrong_source_is_named(importer, tmp_path, source, message):
    write(tmp_path, {"a.rar": b"x"})
    with pytest.raises(FlawgateError, match=message):
        importer(tmp_path / source)


@pytest.mark.parametrize(("encoding", "stem"), [("gbk", "划痕"), ("cp932", "表面"), ("cp866", "скол")])
def test_zip_names_in_a_code_page_are_decoded_as_the_labels_spell_them(importer, tmp_path, encoding, stem):
    raw_stem = stem.encode(encoding)
    placeholder = "Q" * len(raw_stem)
    path = pack(
        tmp_path / "set.zip",
        {f"{placeholder}.png": picture(1)}
        | {"export.json": json.dumps(coco({f"{stem}.png": [PIT]})["export.json"])},
    )
    path.write_bytes(path.read_bytes().replace(f"{placeholder}.png".encode(), raw_stem + b".png"))
    importer(path)
    assert importer.boxes == {f"{stem}.png": [PIT]}
