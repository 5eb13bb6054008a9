import numpy as np
import pytest

from flawgate.errors import DatasetError
from tests.dataset.exports import PIT, SCRATCH, coco, encode, noise, picture, reasons, voc_xml, yolo
from tests.dataset.mask_files import draw_mask, encode_mask, encode_palette_mask

SCRATCH_XYXY, PIT_XYXY = SCRATCH[1:], PIT[1:]
DEFECT = ("defect", *SCRATCH_XYXY)
MASK, PIT_MASK, EMPTY_MASK = encode_mask((255, *SCRATCH_XYXY)), encode_mask((255, *PIT_XYXY)), encode_mask()

LAYOUTS = [
    ("{}.jpg", "{}.png"),
    ("{}.bmp", "{}.png"),
    ("{}.png", "{}_mask.png"),
    ("{}.png", "mask_{}.png"),
    ("{}.png", "{}_GT.png"),
    ("kos01/{}.jpg", "kos01/{}_label.bmp"),
    ("images/{}.png", "masks/{}.png"),
    ("images/lot{0}/{0}.png", "masks/lot{0}/{0}.png"),
    ("set/train_images/{}.jpg", "set/train_masks/{}.png"),
    ("img_dir/val/{}.jpg", "ann_dir/val/{}.png"),
    ("Train/{}.PNG", "Train/Label/{}_label.PNG"),
    ("solder_mask/{}.png", "solder_mask/{}_gt.png"),
    ("pcb_masks/images/{}.png", "pcb_masks/ground_truth/{}.png"),
    ("images/label_{}.jpg", "masks/label_{}.png"),
    ("wafer_mask_{}.jpg", "wafer_mask_{}.png"),
    ("part{}/image.png", "part{}/mask.png"),
    ("JPEGImages/{}.jpg", "SegmentationObject/{}.png"),
]


@pytest.mark.parametrize(("photograph", "mask"), LAYOUTS)
def test_masks_label_their_photographs_and_are_not_stored(importer, photograph, mask):
    files = {photograph.format(seed): picture(seed) for seed in (1, 2)}
    result = importer(files | {mask.format(1): MASK, mask.format(2): EMPTY_MASK}, unlabelled_is_good=True)
    assert importer.boxes == {photograph.format(1): [DEFECT], photograph.format(2): []}
    assert (result.formats, result.unused) == (("masks",), ())
    assert any("masks are not stored" in note for note in importer.dataset.notes)


def test_jpeg_mask_beside_a_png_photograph(importer):
    importer({"a.png": picture(1), "a.jpg": encode(draw_mask((255, *SCRATCH_XYXY)), "JPEG")})
    assert importer.boxes == {"a.png": [DEFECT]}


def test_masks_in_the_source_label_the_photographs_of_the_images_option(importer):
    importer({"a.png": MASK}, images=importer.source({"a.png": picture(1), "b.png": picture(2)}))
    assert importer.boxes == {"a.png": [DEFECT], "b.png": None}


def test_binary_image_in_the_images_option_is_not_its_own_mask(importer):
    source = importer.source({"shots/a.png": MASK, "shots/b.png": PIT_MASK})
    importer(source, images=source / "shots")
    assert importer.boxes == {"a.png": None, "b.png": None}


MVTEC = {
    "nut/train/good/000.png": picture(1),
    "nut/test/good/000.png": picture(2),
    "nut/test/scratch/000.png": picture(3),
    "nut/test/pit/000.png": picture(4),
    "nut/ground_truth/scratch/000_mask.png": MASK,
    "nut/ground_truth/pit/000_mask.png": PIT_MASK,
}


def test_mvtec_directories_name_the_classes(importer):
    importer(MVTEC | {"nut/license.txt": "CC", "nut/readme.txt": "Nuts"}, unlabelled_is_good=True)
    assert importer.boxes == {
        "nut/train/good/000.png": [],
        "nut/test/good/000.png": [],
        "nut/test/scratch/000.png": [SCRATCH],
        "nut/test/pit/000.png": [PIT],
    }


@pytest.mark.parametrize(
    ("missing_file", "message"),
    [
        ("nut/ground_truth/pit/000_mask.png", "nut/test/pit/000.png: has no mask"),
        ("nut/test/pit/000.png", "nut/ground_truth/pit/000_mask.png: a mask with no photograph"),
    ],
)
def test_incomplete_mvtec_pair_stops_unlabelled_is_good(importer, missing_file, message):
    files = {name: content for name, content in MVTEC.items() if name != missing_file}
    files |= {"nut/test/pit/001.png": picture(5), "nut/ground_truth/pit/001_mask.png": PIT_MASK}
    with pytest.raises(DatasetError, match=message):
        importer(files, unlabelled_is_good=True)
    assert importer(files).defective == 2


@pytest.mark.parametrize(
    ("directories", "expected_classes"),
    [
        (("MT_Crack/Imgs", "MT_Fray/Imgs", "MT_Free/Imgs"), ("Crack", "Fray")),
        (("train/dent", "val/burr", "train/good"), ("burr", "dent")),
        (("lot1", "lot2", "lot3"), ("defect",)),
        (("day", "night", "day"), ("defect",)),
        (("train", "val", "test"), ("defect",)),
    ],
)
def test_only_class_directories_name_classes(importer, directories, expected_classes):
    files = {}
    for seed, (directory, mask) in enumerate(zip(directories, (MASK, PIT_MASK, EMPTY_MASK), strict=True)):
        files |= {f"{directory}/{seed}.jpg": picture(seed), f"{directory}/{seed}.png": mask}
    result = importer(files)
    assert (result.classes, result.defective, result.good) == (expected_classes, 2, 1)


@pytest.mark.parametrize(
    ("names", "expected_classes"),
    [
        (("masks/scratch/003.png", "masks/pit/003.png", "masks/dent/003.png"), ("scratch", "pit")),
        (("003_mask_scratch.png", "003_mask_pit.png", "003_mask_dent.png"), ("scratch", "pit")),
        (("003_scratch_mask.png", "003_pit_mask.png", "003_dent_mask.png"), ("scratch", "pit")),
        (("masks/003_0.png", "masks/003_1.png", "masks/003_2.png"), ("defect", "defect")),
        ([f"ground_truth/burr/003/00{index}.png" for index in range(3)], ("burr", "burr")),
    ],
)
def test_several_masks_of_one_image_are_united(importer, names, expected_classes):
    result = importer({"003.png": picture(1)} | dict(zip(names, (MASK, PIT_MASK, EMPTY_MASK), strict=True)))
    expected = [(expected_classes[0], *SCRATCH_XYXY), (expected_classes[1], *PIT_XYXY)]
    assert (importer.boxes, result.conflicts) == ({"003.png": sorted(expected)}, ())


INDICES = draw_mask((255, 10, 6, 38, 26), (1, *SCRATCH_XYXY), (2, *PIT_XYXY))
PALETTE_MASK = encode_palette_mask(INDICES, {1: (128, 0, 0), 2: (0, 128, 0), 255: (224, 224, 192)})
COLORS = draw_mask(((128, 0, 0), *SCRATCH_XYXY), ((0, 128, 0), *PIT_XYXY))
LABELMAP = {
    "labelmap.txt": "# label:color_rgb:parts:actions\nbackground:0,0,0::\nscratch:128,0,0::\npit:0,128,0::"
}
CLASS_TABLES = {
    "palette": (PALETTE_MASK, LABELMAP),
    "RGB": (encode(COLORS), LABELMAP),
    "JPEG": (encode(COLORS, "JPEG", quality=95, subsampling=0), LABELMAP),
    "indices": (encode(INDICES), LABELMAP),
    "no background row": (encode(INDICES), {"labelmap.txt": "scratch:9,0,0::\npit:0,9,0::"}),
    "labelme2voc": (PALETTE_MASK, {"class_names.txt": "__ignore__\n_background_\nscratch\npit"}),
    "Roboflow": (encode(INDICES), {"_classes.csv": "Pixel Value, Class\n0, background\n1, scratch\n2, pit"}),
}


@pytest.mark.parametrize(("mask", "table"), CLASS_TABLES.values(), ids=CLASS_TABLES)
def test_class_table_names_mask_values(importer, mask, table):
    masks = {"SegmentationClass/a.png": mask, "SegmentationObject/a.png": PALETTE_MASK}
    result = importer({"JPEGImages/a.jpg": picture(1)} | masks | table, unlabelled_is_good=True)
    assert (importer.boxes, result.classes) == ({"JPEGImages/a.jpg": [PIT, SCRATCH]}, ("scratch", "pit"))


def test_values_without_a_table_get_placeholder_names_that_aliases_rename(importer):
    importer({"a.jpg": picture(1), "a.png": PALETTE_MASK}, settings={"aliases": {"class_2": "pit"}})
    assert importer.boxes == {"a.jpg": [("class_1", *SCRATCH_XYXY), PIT]}


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [([], [PIT, SCRATCH]), ([("pit", 47, 31, 73, 57)], [("pit", 47, 31, 73, 57), SCRATCH])],
)
def test_mask_adds_the_regions_that_no_box_covers(importer, boxes, expected):
    files = {"JPEGImages/a.jpg": picture(1), "SegmentationClass/a.png": PALETTE_MASK}
    result = importer(files | LABELMAP | {"Annotations/a.xml": voc_xml(boxes)})
    assert (importer.boxes, result.conflicts) == ({"JPEGImages/a.jpg": expected}, ())


@pytest.mark.parametrize("scale", [0.5, 2])
def test_mask_of_another_resolution_is_scaled(importer, scale):
    mask = encode_mask(
        (255, *(int(x * scale) for x in SCRATCH_XYXY)), size=(int(96 * scale), int(64 * scale))
    )
    result = importer({"a.jpg": picture(1), "a.png": mask})
    assert importer.boxes == {"a.jpg": [DEFECT]}
    assert "another resolution" in reasons(result.repaired)["a.jpg"]


@pytest.mark.parametrize("is_mask_upright", [True, False])
def test_mask_follows_the_exif_rotation_of_its_photograph(importer, is_mask_upright):
    stored_mask = draw_mask((255, *SCRATCH_XYXY))
    mask = np.rot90(stored_mask, -1) if is_mask_upright else stored_mask
    importer({"a.jpg": picture(1, "JPEG", orientation=6), "a.png": encode(np.ascontiguousarray(mask))})
    assert importer.boxes == {"a.jpg": [("defect", 40, 12, 56, 36)]}


INVALID_MASKS = {
    "another aspect ratio": ({"masks/a.png": encode_mask(size=(64, 64))}, "size 64×64"),
    "truncated": ({"masks/a.png": MASK[:70]}, "not a readable image"),
    "truncated sibling": ({"a.png": MASK[:70]}, "not a readable image"),
    "inverted": ({"masks/a.png": encode(255 - draw_mask((255, *PIT_XYXY)))}, "may be inverted"),
    "unlisted value": ({"masks/a.png": encode_mask((7, *PIT_XYXY))} | LABELMAP, "value 7 is not in"),
    "value without a name": (
        {"masks/a.png": encode_mask((1, *PIT_XYXY)), "_classes.csv": "Pixel Value,Class\n0,background\n1,"},
        "value 1 is not in",
    ),
    "noise": ({"SegmentationClass/a.png": picture(3)}, "not a valid mask"),
    "one of two is truncated": ({"a_mask_1.png": EMPTY_MASK, "a_mask_2.png": MASK[:70]}, "a_mask_2.png"),
}


@pytest.mark.parametrize(("files", "reason"), INVALID_MASKS.values(), ids=INVALID_MASKS)
def test_invalid_mask_sets_its_photograph_aside(importer, files, reason):
    result = importer({"a.jpg": picture(1), "b.jpg": picture(2)} | files, unlabelled_is_good=True)
    assert reason in reasons(result.set_aside)["a.jpg"]
    assert importer.boxes == {"b.jpg": []}


def test_mask_that_matches_two_photographs_is_ambiguous(importer):
    result = importer(
        {"day/a.png": picture(1), "night/a.png": picture(2), "masks/a.png": MASK, "b.png": picture(3)}
    )
    assert reasons(result.set_aside).keys() == {"day/a.png", "night/a.png"}


def test_mask_without_a_photograph_is_listed_and_not_stored(importer):
    result = importer({"a.jpg": picture(1), "a.png": MASK, "b.png": PIT_MASK})
    assert (importer.boxes, reasons(result.unused)) == (
        {"a.jpg": [DEFECT]},
        {"b.png": "a mask with no photograph"},
    )


SILHOUETTE = draw_mask((255, *PIT_XYXY))
PHOTOGRAPHS = {
    "shared stem": {"a.jpg": picture(1, "JPEG"), "a.png": picture(2)},
    "silhouette in two formats": {"a.jpg": encode(SILHOUETTE, "JPEG"), "a.png": encode(SILHOUETTE)},
    "binary image with its own stem": {"a.png": MASK, "b.png": picture(1)},
    "product labels": {"labels/a.png": MASK, "labels/b.png": PIT_MASK},
    "solder masks": {"solder_mask/a.png": picture(1), "b_mask.png": picture(2)},
    "black frame": {"a.jpg": picture(1), "a.png": EMPTY_MASK, "b.png": picture(2), "c.png": picture(3)},
    "dark JPEG": {"a.jpg": encode(noise(1) // 128, "JPEG"), "a.png": picture(2)},
}


@pytest.mark.parametrize("files", PHOTOGRAPHS.values(), ids=PHOTOGRAPHS)
def test_photographs_are_not_taken_for_masks(importer, files):
    importer(files)
    assert importer.boxes == dict.fromkeys(files)


@pytest.mark.parametrize(
    ("name", "writer"), [("a.png", coco), ("solder_mask/b.png", coco), ("solder_mask/b.png", yolo)]
)
def test_binary_image_that_a_label_describes_is_a_photograph(importer, name, writer):
    importer({"a.jpg": picture(1), name: MASK} | writer({name: [PIT]}))
    assert importer.boxes == {"a.jpg": None, name: [PIT]}


@pytest.mark.end_to_end
def test_magnetic_tile_imports_without_options(importer, real_data):
    result = importer(real_data / "magnetic-tile")
    # Four masks in MT_Uneven are entirely zero.
    assert (result.defective, result.good, result.unlabelled) == (388, 956, 0)
    assert result.classes == ("Blowhole", "Break", "Crack", "Fray", "Uneven")
    assert result.set_aside == result.unused == ()
    assert "Check 4 empty masks" in result.summary()
