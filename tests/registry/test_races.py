"""Concurrent and killed processes, on both stores."""

import itertools
import multiprocessing
import os
import signal
import sys

import pytest

from flawgate.artifacts.digests import compute_model_digest
from flawgate.registry.registry import ChampionChangedError
from tests.registry.publishing import make_judgement, publish_model, write_dummy_model

pytestmark = pytest.mark.end_to_end

# Forked, so that the child processes do not repeat the imports.
PROCESSES = multiprocessing.get_context("fork")


def run_concurrently(target, count=8):
    """Call `target(index)` in `count` processes simultaneously."""
    barrier = PROCESSES.Barrier(count)

    def run_after_barrier(index):
        barrier.wait()
        target(index)

    processes = [
        PROCESSES.Process(target=run_after_barrier, args=(index,), daemon=True) for index in range(count)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
    assert [process.exitcode for process in processes] == [0] * count


def test_eight_racing_publishers_leave_one_champion_and_a_consistent_history(store_location, tmp_path):
    def run_publisher(index):
        model, pointer = publish_model(store_location.open_registry(), tmp_path, f"publisher-{index}")
        (tmp_path / f"result-{index}").write_text(f"{pointer.generation} {model.version}")

    run_concurrently(run_publisher)

    registry = store_location.open_registry()
    assert [model.version for model in registry.list_versions()] == list("12345678")
    history = registry.read_pointer().history
    results = {(tmp_path / f"result-{index}").read_text() for index in range(8)}
    assert {f"{move.generation} {move.champion}" for move in history} == results
    assert len(history) == 8
    for move in history:
        weights = registry.fetch_model(move.champion, tmp_path / "cache") / "weights.safetensors"
        assert weights.read_text() == f"weights of {move.reason}"


def test_eight_publishers_of_one_model_make_one_version_and_one_move(store_location, tmp_path):
    run_concurrently(
        lambda index: publish_model(store_location.open_registry(), tmp_path / str(index), "same")
    )

    registry = store_location.open_registry()
    assert [model.version for model in registry.list_versions()] == ["1"]
    assert len(registry.list_judgements("1")) == 1
    assert registry.read_pointer().generation == 1


def test_one_of_eight_promotions_from_one_generation_wins(store_location, tmp_path):
    for index in range(8):
        store_location.register_model(f"model-{index}")

    def run_promoter(index):
        try:
            store_location.open_registry().promote_version(
                str(index + 1), expected_generation=0, reason="race", by_gate=True, sets_new_best=True
            )
        except ChampionChangedError:
            return
        (tmp_path / f"{index + 1}.won").touch()

    run_concurrently(run_promoter)

    assert [path.stem for path in tmp_path.glob("*.won")] == [
        store_location.open_registry().read_pointer().champion
    ]


def test_racing_judgements_are_each_kept_once(store_location):
    store_location.register_model("a")
    run_concurrently(lambda index: store_location.add_judgement("a", make_judgement(f"key-{index % 4}")))
    keys = [entry.key for entry in store_location.open_registry().list_judgements("1")]
    assert sorted(keys) == ["a", "key-0", "key-1", "key-2", "key-3"]


def test_racing_fetches_into_one_corrupt_cache_all_get_the_complete_model(local_location, tmp_path):
    model = local_location.register_model("a")
    (local_location.open_registry().fetch_model("1", tmp_path / "cache") / "model.onnx").write_text("corrupt")

    def run_fetcher(index):
        for _ in range(5):
            assert (
                compute_model_digest(local_location.open_registry().fetch_model("1", tmp_path / "cache"))
                == model.digest
            )

    run_concurrently(run_fetcher)


def publish_until_killed(store_location, directory, name, max_writes):
    """Exit by SIGKILL before a rename, before a request, or between its headers and its body."""
    writes = itertools.count()

    def kill_at_write(event, arguments):
        is_upload = event == "http.client.send" and not bytes(arguments[1]).startswith((b"GET ", b"HEAD "))
        if (is_upload or event == "os.rename") and next(writes) == max_writes:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_at_write)
    publish_model(store_location.open_registry(), directory, name)
    kill_at_write("os.rename", ())


def test_a_publisher_killed_at_any_write_leaves_a_complete_champion_and_a_rerun_completes(
    store_location, tmp_path
):
    registry = store_location.open_registry()
    champion, _ = publish_model(registry, tmp_path, "first")
    states = set()
    for max_writes in itertools.count():
        name = f"killed-{max_writes}"
        digest = compute_model_digest(write_dummy_model(tmp_path, name)[0])
        process = PROCESSES.Process(
            target=publish_until_killed, args=(store_location, tmp_path, name, max_writes)
        )
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL

        served_digest = compute_model_digest(
            registry.fetch_model(registry.read_pointer().champion, tmp_path / f"cache-{name}")
        )
        assert served_digest in {champion.digest, digest}
        if registered := registry.find_version(digest):
            assert len(registry.list_judgements(registered.version)) == 1
            assert (
                compute_model_digest(registry.fetch_model(registered.version, tmp_path / f"cache-{name}"))
                == digest
            )
        states.add((registered is not None, served_digest == digest))

        champion, pointer = publish_model(registry, tmp_path, name)
        assert champion.digest == digest
        assert [move.champion for move in pointer.history] == [str(n + 1) for n in range(max_writes + 2)]
        assert len(registry.list_judgements(champion.version)) == 1

    assert states == {(False, False), (True, False), (True, True)}
    assert max_writes >= 9, "four files, a Bento, a judgement, a version, a pointer, and after the last"
