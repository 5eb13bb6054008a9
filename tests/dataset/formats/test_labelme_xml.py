import pytest

from tests.dataset.exports import SCRATCH, picture, reasons

IMAGES = {"a.png": picture(1), "other.png": picture(2)}
POLYGON = "<polygon><pt><x>12</x><y>24</y></pt><pt><x>20</x><y>8</y></pt><pt><x>36</x><y>9</y></pt></polygon>"
SEGMENT = "<segm><box><xmin>12</xmin><ymin>8</ymin><xmax>36</xmax><ymax>24</ymax></box></segm>"


def create_labels(content):
    size = "<imagesize><nrows>64</nrows><ncols>96</ncols></imagesize>"
    return {"a.xml": f"<annotation>{size}<object><name>\nscratch\n</name>{content}</object></annotation>"}


@pytest.mark.parametrize(
    ("content", "expected"),
    [(POLYGON, [SCRATCH]), (SEGMENT, [SCRATCH]), (f"<deleted>1</deleted>{POLYGON}", [])],
    ids=["polygon", "segment", "deleted"],
)
def test_object_gives_its_enclosing_box(importer, content, expected):
    assert importer(IMAGES | create_labels(content)).formats == ("LabelMe XML",)
    assert importer.boxes["a.png"] == expected


def test_object_without_a_shape_sets_its_image_aside(importer):
    assert "needs a <polygon>" in reasons(importer(IMAGES | create_labels("")).set_aside)["a.png"]
