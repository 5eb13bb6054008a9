import pytest

from flawgate.errors import FlawgateError
from flawgate.settings.load import load_settings

CLEAN = "candidates:\n  small:\n    epochs: 3\n    learning_rate: 0.001\n"


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "params.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_settings(path)

    return load


@pytest.mark.parametrize(
    "saved",
    [
        pytest.param("\ufeff" + CLEAN, id="byte-order mark"),
        pytest.param(CLEAN.replace("\n", "\r\n"), id="Windows line ends"),
        pytest.param(CLEAN.replace("0.001", "1e-3"), id="exponent"),
        pytest.param(CLEAN + "gate:\n  # map50_margin: 0.1\n", id="a section with every key commented out"),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("", "candidates: this setting is required"),
        (CLEAN.replace("epochs", "epoch"), "candidates.small.epoch: no such setting. Did you mean epochs?"),
        (CLEAN + "gait: {}\n", "gait: no such setting. Did you mean gate?"),
        (CLEAN.replace("3", "many"), "candidates.small.epochs: Input should be a valid integer, or 'auto'"),
        (CLEAN.replace("3", "0"), "candidates.small.epochs: Input should be greater than or equal to 1"),
        (CLEAN.replace("0.001", "0,001"), "learning_rate: Input should be a valid number (found '0,001')"),
        (CLEAN.replace("small", "a;$(b)"), "candidates.a;$(b): a name starts with a letter"),
        (CLEAN + "    epochs: 4\n", 'line 5: found duplicate key "epochs"'),
        (CLEAN.replace("    epochs", "\tepochs"), "line 3: found character '\\t'"),
        (
            CLEAN + "rules: {classes: {pit: {max_cont: 1}}}",
            "rules.classes.pit.max_cont: no such setting. Did",
        ),
        (CLEAN + "rules: {ignore_regions: [[9, 0, 5, 5]]}", "rules.ignore_regions: a region must satisfy"),
        (CLEAN + "rules: {ignore_regions: [[0, 0, 5]]}", "rules.ignore_regions: too few values"),
        (
            CLEAN + "rules: {ignore_regions: [0, 0, 5, 5]}",
            "rules.ignore_regions: Input should be a valid array (found 0).",
        ),
        (CLEAN.encode("utf-16"), "is not UTF-8 text"),
    ],
)
def test_a_fault_is_named(load, written, message):
    with pytest.raises(FlawgateError) as raised:
        load(written)
    assert message in str(raised.value)


def test_every_fault_is_named_at_once_on_a_line_of_its_own(load):
    with pytest.raises(FlawgateError) as raised:
        load(CLEAN.replace("3", "many") + "gait: {}\n")
    assert len(str(raised.value).splitlines()) == 3
