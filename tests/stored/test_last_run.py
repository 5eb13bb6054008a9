"""The pipelines' records must remain readable in each format that a release has stored."""

from pathlib import Path

from flawgate.components.completion import Completion
from flawgate.components.runs import read_last_finished_run
from flawgate.storage.local_store import LocalStore


def test_a_format_1_record_of_the_last_run_opens(tmp_path):
    store = LocalStore(tmp_path)
    store.write("cluster/last-run.json", Path(__file__).with_name("last-run-1.json").read_bytes())
    run = read_last_finished_run(store)
    assert (run.key[:8], run.verdict, run.version) == ("89e0bef8", "promote", "1")


def test_a_format_1_completion_record_opens():
    completion = Completion.load(Path(__file__).with_name("completion-1.json"))
    assert completion.state == "unchanged"
    assert completion.message == "The winner is version 1, the current champion."
