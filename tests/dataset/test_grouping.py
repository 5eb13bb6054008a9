import pytest

from flawgate.dataset.grouping import find_groups
from tests.dataset.frames import sample_of, surface

FIRST, SECOND = "0123456789abcdef" * 2, "fedcba9876543210" * 2


@pytest.mark.parametrize(
    ("names", "sizes"),
    [
        pytest.param([f"train/a_jpg.rf.{FIRST}.jpg", f"valid/a_jpg.rf.{SECOND}.jpg"], [2], id="two exports"),
        pytest.param([f"a_jpg.rf.{FIRST}.jpg", f"b_jpg.rf.{SECOND}.jpg"], [1, 1], id="two originals"),
        pytest.param([f"pipe-1_JPG.rf.{FIRST}.jpg", "raw/pipe 1.JPG"], [2], id="export and original"),
        pytest.param([f"a_png.rf.{FIRST}.jpg", f"a_png.rf.{FIRST}_jpg.rf.{SECOND}.jpg"], [2], id="re-export"),
        pytest.param([f"a_jpg.rf.{FIRST}.jpg", "x/a.jpg", "y/a.jpg"], [1, 1, 1], id="unclear original"),
        pytest.param(["monday/1.jpg", "tuesday/1.jpg"], [1, 1], id="one name in two folders"),
    ],
)
def test_roboflow_names(names, sizes):
    groups = find_groups([sample_of(surface(seed), name) for seed, name in enumerate(names)]).groups
    assert sorted(map(len, groups.values())) == sizes


def test_parts_copies_and_earlier_groups_chain_and_keep_the_earlier_name():
    chain = [
        sample_of(surface(0), "old.png", group="earlier"),
        sample_of(surface(1), "old shot.png", group="earlier", part="lot 7"),
        sample_of(surface(2), "new shot.png", part="lot 7"),
        sample_of(surface(2), "copy.png"),
    ]
    groups = find_groups([*chain, sample_of(surface(3), "other.png", part="lot 8")]).groups
    assert {sample.id for sample in groups["earlier"]} == {sample.id for sample in chain}
    assert len(groups) == 2
