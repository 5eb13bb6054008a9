import pytest

from flawgate.dataset.part_names import PartNamer
from flawgate.errors import DatasetError
from tests.dataset.frames import sample_of, surface

NAMES = ("cam/a.jpg", "cam/b.jpg", "cam/Maß c.png")


def assign_parts(tmp_path, table, names=NAMES, group_by=None):
    path = tmp_path / "groups.csv"
    path.write_bytes(table.encode() if isinstance(table, str) else table)
    notes = []
    samples = PartNamer(group_by, path).assign_parts([sample_of(surface(0), name) for name in names], notes)
    return [sample.part for sample in samples], notes


@pytest.mark.parametrize(
    "table",
    [
        "file,group\na.jpg,007\nb.jpg,007\nMaß c.png,L2\n",
        "a.jpg,007\nb.jpg,007\nMaß c.png,L2",
        "\ufeffsep=;\r\nLos;Datei\r\n007;a.jpg\r\n\r\n;\r\n007;b.jpg\r\nL2;Maß c.png\r\n",
        "Line 1, week 2\n\nfile\tgroup\n A.JPG\x00 \t007\u00a0\nb\t'007\nMASS C.jpg\tL2\nTotal\t3\n",
        'n,Image,Lot No.,time\n1,z.jpg,1,6:00\n2,D:\\cam\\a.jpg,"=""007""",6:01\n3,b.jpg,007,\n4,Maß c,L2,',
        "file,serial,lot,Group\na.jpg,1,x,007\nb.jpg,2,x,007\nb.jpg,2,x,007\nMaß c.png,3,x,L2\n",
    ],
    ids=["header", "no header", "spreadsheet", "typed by hand", "extra columns", "explicit column"],
)
def test_group_table_dialects_give_the_same_parts(tmp_path, table):
    assert assign_parts(tmp_path, table) == (["007", "007", "L2"], ["--group-table found 2 parts."])


def test_group_names_that_differ_in_case_are_one_part(tmp_path):
    assert assign_parts(tmp_path, "a.jpg,Lot-A\nb.jpg,lot-a")[0] == ["Lot-A", "Lot-A", None]


def test_longest_path_suffix_selects_the_row(tmp_path):
    table = "//mes/p1/top.jpg,A\n//mes/p2/top.jpg,B\n//mes/p9/top.jpg,C\n"
    parts, notes = assign_parts(tmp_path, table, ["p1/top.jpg", "p2/top.jpg", "p3/top.jpg"])
    assert parts == ["A", "B", None]
    assert notes[-1] == "--group-table did not match 1 name: p3/top.jpg."


def test_row_numbers_are_not_taken_for_file_names(tmp_path):
    table = "row,file,group\n1,2.jpg,A\n2,1.jpg,B\n"
    assert assign_parts(tmp_path, table, ["1.jpg", "2.jpg"])[0] == ["B", "A"]


def test_group_table_takes_precedence_over_group_by(tmp_path):
    assert assign_parts(tmp_path, "a.jpg,L1", group_by="cam")[0] == ["L1", "cam", "cam"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("", "no row has both a group and one of the file names cam/"),
        ("x.jpg,1\ny.jpg,2", "no row has both"),
        ("file,serial,lot\na.jpg,1,2", "2 columns could hold the group"),
        ("a.jpg,1\nb.jpg,", "line 2: 'b.jpg' has no group"),
        ("a.jpg,#N/A", "line 1: 'a.jpg' has no group"),
        ("a.jpg,1\na.jpg,2", "in group '1' on line 1, and in '2' on line 2"),
        ("a.jpg;1,23457E+11", "rounded the group to 1,23457E"),
        ("a.jpg,1".encode("utf-16"), "Save it as CSV UTF-8"),
    ],
)
def test_invalid_group_table_raises_with_the_cause(tmp_path, table, message):
    with pytest.raises(DatasetError, match=message):
        assign_parts(tmp_path, table)


def test_file_name_that_matches_several_images_raises(tmp_path):
    with pytest.raises(DatasetError, match=r"line 1: 'top.jpg' matches p1/top.jpg, p2/top.jpg"):
        assign_parts(tmp_path, "top.jpg,A", ["p1/top.jpg", "p2/top.jpg"])


def test_missing_group_table_raises(tmp_path):
    with pytest.raises(DatasetError, match="No such file"):
        PartNamer(None, tmp_path / "missing.csv")
