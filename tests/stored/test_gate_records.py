"""Gate records must remain readable in each format that a release has stored."""

import shutil
import zipfile
from pathlib import Path

from flawgate.artifacts.judgement import JudgementEntry
from flawgate.artifacts.withheld_precisions import WITHHELD_PRECISIONS_FILE, read_withheld_precisions

STORED = Path(__file__).parent


def test_a_format_1_judgement_opens_as_an_offline_one():
    with zipfile.ZipFile(STORED / "format-1.zip") as archive:
        name = next(name for name in archive.namelist() if "judgements/" in name and name.endswith(".json"))
        entry = JudgementEntry.parse(archive.read(name), name)
    assert (entry.format, entry.judgement.source, entry.judgement.withheld_precisions) == (1, "test", {})
    assert entry.judgement.comparison.reasons[0] in entry.judgement.comparison.summary()


def test_a_format_2_judgement_opens():
    judgement = JudgementEntry.load(STORED / "judgement-2.json").judgement
    comparison = judgement.comparison
    assert (comparison.verdict, comparison.worse_parts, comparison.more_parts_needed) == ("hold", 12, 130)
    assert (judgement.test.defective_parts, judgement.test.review_rate) == (68, 0)


def test_a_format_1_list_of_withheld_precisions_opens(tmp_path):
    shutil.copyfile(STORED / "withheld-1.json", tmp_path / WITHHELD_PRECISIONS_FILE)
    assert list(read_withheld_precisions(tmp_path)) == ["float16"]
