import pytest

from tests.dataset.exports import SCRATCH, picture, reasons

IMAGES = {"train/images/a.png": picture(1), "val/images/a.png": picture(2)}
CORNERS = "12 10 34 8 36 22 14 24"
HEADER = "imagesource:line 3\ngsd:null\n"


@pytest.mark.parametrize(
    ("text", "class_names"),
    [
        (f"{CORNERS} scratch 0", ["scratch"]),
        (f"{HEADER}{CORNERS} deep scratch\r\n", ["deep scratch"]),
        (f"{CORNERS} scratch 1".replace(" ", ","), ["scratch"]),
        (f"{CORNERS} 2 0", ["2"]),
        (HEADER, []),
        ("", []),
    ],
)
def test_row_gives_its_enclosing_box(importer, text, class_names):
    importer(IMAGES | {"train/labelTxt/a.txt": text})
    assert list(importer.boxes.values()) == [[(name, *SCRATCH[1:]) for name in class_names], None]


@pytest.mark.parametrize("row", ["12 10 34 8 scratch 0", f"{CORNERS} 5 5 scratch 0"])
def test_invalid_row_sets_its_image_aside(importer, row):
    result = importer(IMAGES | {"train/labelTxt/a.txt": f"{CORNERS} scratch 0\n{row}"})
    assert "line 2 must have 8 coordinates" in reasons(result.set_aside)["train/images/a.png"]
