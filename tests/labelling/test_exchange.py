"""Push and pull, against a real Label Studio."""

import io
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from flawgate.boxes import Box
from flawgate.dataset.history import remove_images
from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import open_dataset
from flawgate.errors import FlawgateError
from flawgate.imaging.decode import decode
from flawgate.inference.detector import Detector
from flawgate.inspection.inspector import Inspector
from flawgate.labelling.client import PAGE_SIZE, Client
from flawgate.labelling.layout import regions
from flawgate.monitoring.frames import list_captured_frames
from flawgate.registry.registry import Registry
from flawgate.settings.data import DataSettings
from tests.labelling.line import HEIGHT, PIT, WIDTH, encoded, surface, voc
from tests.support import free_port


def by_name(studio):
    return {task["data"]["source_name"]: task for task in studio.tasks()}


def picked_as(task):
    return task["meta"]["flawgate"]["picked_as"]


def starting_boxes(task):
    return next((p["result"] for p in task["predictions"] if p["model_version"] == "flawgate"), None)


def shown(studio, task):
    return decode(studio.request("GET", task["data"]["image"]).data)


def draw(studio, task, *boxes, **fields):
    return studio.draw(task, boxes, WIDTH, HEIGHT, **fields)


def test_an_untouched_round_trip_moves_no_box_and_keeps_the_model_out_of_the_gate(line, label_studio):
    line.add_bare(10)
    pushed = line.push(budget=10)
    assert Counter(image.picked_as for image in pushed.sent) == {"informative": 8, "random": 2}
    tasks = by_name(label_studio)
    for task in tasks.values():
        assert task["data"]["reason"]
        assert bool(task["predictions"]) == (picked_as(task) == "informative")
        label_studio.submit(task, starting_boxes(task) or [])

    pulled = line.pull()
    assert (len(pulled.labelled), pulled.splits["train"]) == (10, 8)
    detector = Detector(line.registry.fetch_model("1", line.root / "cache"))
    for name, task in tasks.items():
        sample = line.sample(name)
        if picked_as(task) == "random":
            assert (sample.split in ("val", "test"), sample.boxes) == (True, ())
        else:
            [served], [stored] = (
                Inspector(detector, "1").inspect_image(line.dataset.image_bytes(sample)).detections,
                sample.boxes,
            )
            assert (sample.split, stored.xyxy) == ("train", pytest.approx(served.xyxy, abs=0.01))
    assert not line.pull().changed
    assert not line.push().sent


def test_a_second_push_only_makes_up_for_finished_tasks_and_reads_past_one_page(line, label_studio):
    line.add_bare(PAGE_SIZE + 10)
    assert len(line.push(budget=PAGE_SIZE + 5).sent) == PAGE_SIZE + 5
    again = line.push(budget=PAGE_SIZE + 5)
    assert (again.sent, again.waiting, again.pool) == ((), PAGE_SIZE + 5, 5)
    assert "--budget" in again.summary()

    tasks = label_studio.tasks()
    draw(label_studio, tasks[0], PIT)
    draw(label_studio, tasks[-1], PIT)
    label_studio.submit(tasks[1], [], was_cancelled=True)
    status = line.status()
    assert (status.waiting, status.to_pull, status.skipped, status.imported) == (PAGE_SIZE + 2, 2, 1, 5)
    assert len(line.push(budget=PAGE_SIZE + 5).sent) == 3
    assert len(line.pull().labelled) == 2
    assert len(by_name(label_studio)) == len(label_studio.tasks()) == PAGE_SIZE + 8
    assert (line.status().to_pull, line.status().pulled) == (0, 2)


def test_only_submitted_work_that_fits_its_image_is_a_label(line, label_studio):
    line.add_bare(7)
    line.push()
    tasks = [task for _, task in sorted(by_name(label_studio).items())]
    draw(label_studio, tasks[0], PIT, was_cancelled=True)
    draft = {"result": regions([PIT], WIDTH, HEIGHT)}
    label_studio.request("POST", f"/api/tasks/{tasks[1]['id']}/drafts", json=draft)
    draw(label_studio, tasks[2])
    draw(label_studio, tasks[3], PIT, ground_truth=True)
    draw(label_studio, tasks[3])
    draw(label_studio, tasks[4], Box("pit", 100, 10, 300, 50))
    draw(label_studio, tasks[5], Box("Rust", 200, 10, 212, 50))
    own = {"project": tasks[0]["project"], "data": {"image": "/own.png", "source_name": "own", "reason": ""}}
    draw(label_studio, label_studio.request("POST", "/api/tasks/", json=own).json(), PIT)

    pulled = line.pull()
    rust = Box("Rust", 200, 10, 211, 50)
    assert [line.sample(f"bare-{n}.png").boxes for n in range(7)] == [
        None,
        None,
        (),
        (PIT,),
        None,
        (rust,),
        None,
    ]
    assert (pulled.new_classes, pulled.skipped, pulled.waiting) == (("Rust",), 1, 2)
    for said in ("bare-4.png", "reaches far outside", "clipped", "flawgate did not send it"):
        assert said in pulled.summary()


def test_of_two_annotations_the_one_edited_last_is_the_label(line, label_studio):
    line.add_bare(1)
    line.push()
    [task] = label_studio.tasks()
    older = draw(label_studio, task)
    draw(label_studio, task)
    edit = {"result": regions([PIT], WIDTH, HEIGHT)}
    label_studio.request("PATCH", f"/api/annotations/{older['id']}/", json=edit)
    line.pull()
    assert line.sample("bare-0.png").boxes == (PIT,)


def test_a_misspelt_class_stops_the_pull_until_it_has_an_alias(line, label_studio):
    line.add_bare(1)
    line.push()
    draw(label_studio, label_studio.tasks()[0], PIT._replace(label="p it"))
    with pytest.raises(FlawgateError, match="Did you mean 'pit'"):
        line.pull()
    line.pull(aliases={"p it": "pit"})
    assert line.sample("bare-0.png").boxes == (PIT,)


def test_a_later_edit_comes_through_and_old_work_undoes_no_import_or_removal(line, label_studio):
    line.add_bare(3)
    line.push()
    annotations = {name: draw(label_studio, task, PIT) for name, task in by_name(label_studio).items()}
    first = line.pull().version
    split = line.sample("bare-0.png").split

    moved = PIT._replace(x1=50.0)
    edit = {"result": regions([moved], WIDTH, HEIGHT)}
    for name in ("bare-0.png", "bare-2.png"):
        label_studio.request("PATCH", f"/api/annotations/{annotations[name]['id']}/", json=edit)
    line.add({"bare-1.png": encoded(surface(1)), "bare-1.xml": voc()})
    remove_images(line.data, ["bare-2.png"])
    assert line.pull().corrected == ("bare-0.png",)
    edited = line.sample("bare-0.png")
    assert (edited.boxes, edited.split) == ((moved,), split)
    assert (line.sample("bare-1.png").boxes, line.sample("bare-2.png").removed) == ((), True)
    assert open_dataset(line.data, first).entries[edited.id].boxes == (PIT,)


def test_suspects_come_from_training_open_with_their_own_labels_and_are_asked_about_once(line, label_studio):
    files = {f"wrong-{n}.png": encoded(surface(n, spotted=False)) for n in range(12)}
    line.add(files | {name.replace(".png", ".xml"): voc(PIT) for name in files})
    in_training = {name for name in files if line.sample(name).split == "train"}
    assert 0 < len(in_training) < len(files)
    line.push(suspect_share=0.2)
    tasks = by_name(label_studio)
    assert tasks.keys() == in_training
    corrected, *confirmed = tasks
    assert "does not see the pit in the middle" in tasks[corrected]["data"]["reason"]
    assert {p["model_version"] for p in tasks[corrected]["predictions"]} == {"flawgate", "version 1"}
    for name in confirmed:
        label_studio.submit(tasks[name], starting_boxes(tasks[name]))
    digest = line.dataset.digest
    assert set(line.pull().confirmed) == set(confirmed)
    assert line.dataset.digest == digest

    draw(label_studio, tasks[corrected])
    assert line.pull().corrected == (corrected,)
    assert (line.sample(corrected).boxes, line.sample(corrected).split) == ((), "train")
    assert not line.push(suspect_share=0.2, project="another project").sent


def test_an_images_group_overrides_how_it_was_picked(line, label_studio):
    shots = {f"part{n}_a.png": encoded(surface(100 + n)) for n in range(10)}
    line.add(shots | {name.replace(".png", ".xml"): voc(PIT) for name in shots}, group_by=r"part\d")
    line.add({f"part{n}_b.png": encoded(surface(200 + n)) for n in range(10)}, group_by=r"part\d")
    tested = next(sample for sample in map(line.sample, shots) if sample.split == "test")
    line.capture(encoded(line.dataset.pixels(tested), ".bmp"))
    line.push(random_share=0.5)
    tasks = by_name(label_studio)
    for task in tasks.values():
        draw(label_studio, task, PIT)
    line.pull()
    assert len(tasks) == 11
    for name, task in tasks.items():
        sample = line.sample(name)
        relative = tested if name.startswith("captured/") else line.sample(name.replace("_b", "_a"))
        assert (sample.split, sample.withheld) == (relative.split, False)
        assert bool(task["predictions"]) == (sample.split == "train")


def test_labels_begun_from_the_champions_boxes_are_withheld_if_their_group_reaches_test(line, label_studio):
    line.add_bare(8)
    line.push(random_share=0.0)
    copies = {f"copy-{n}.bmp": encoded(surface(n), ".bmp") for n in range(8)}
    line.add(copies | {name.replace(".bmp", ".xml"): voc(PIT) for name in copies})
    for task in label_studio.tasks():
        label_studio.submit(task, starting_boxes(task))
    assert "labelled from the champion's boxes" in line.pull().summary()
    line.add({"later.png": encoded(surface(99)), "later.xml": voc(PIT)})
    pairs = [(line.sample(f"bare-{n}.png"), line.sample(f"copy-{n}.bmp")) for n in range(8)]
    assert {copy.split for _, copy in pairs} > {"train"}
    for led, copy in pairs:
        assert (led.split, led.withheld, copy.withheld) == (copy.split, copy.split != "train", False)


def test_deep_turned_and_coloured_frames_show_as_the_model_sees_them_from_any_store(
    line, label_studio, store_location
):
    store, registry = store_location.open_store(), line.root / "registry"
    for file in filter(lambda path: path.is_file(), registry.rglob("*")):
        store.write(file.relative_to(registry).as_posix(), file.read_bytes())
    line.registry = Registry(store)
    line.add({"deep.png": encoded(surface(1).astype(np.uint16) * 16)})
    turned, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(surface(2).T).save(turned, "JPEG", exif=exif)
    frames = [
        encoded(surface(3).astype(np.uint16) * 16, ".tif"),
        encoded(np.dstack([surface(4), surface(5), surface(6)]), ".tif"),
        turned.getvalue(),
    ]
    for content in [*frames, b"not an image"]:
        line.capture(content)
    assert len(line.push().sent) == 4
    for frame in list_captured_frames(store):
        store.delete(frame.key)

    tasks = by_name(label_studio)
    for task in tasks.values():
        draw(label_studio, task, PIT)
    assert len(line.pull().labelled) == 4
    for name, task in tasks.items():
        assert line.sample(name).boxes == (PIT,)
        assert np.array_equal(shown(label_studio, task), line.dataset.pixels(line.sample(name)))
    assert {line.dataset.image_bytes(line.sample(name)) for name in tasks} > set(frames)


def test_a_pull_that_was_never_shared_can_be_made_again_byte_for_byte(line, label_studio, tmp_path):
    line.capture(encoded(surface(1)))
    line.push()
    draw(label_studio, label_studio.tasks()[0], PIT)
    before = shutil.copytree(line.data, tmp_path / "before")
    line.pull()
    line.push()
    first = (line.data / "versions/000004.json").read_bytes()
    shutil.rmtree(line.data)
    before.rename(line.data)
    line.pull()
    assert (line.data / "versions/000004.json").read_bytes() == first


@pytest.mark.parametrize("writes", range(1, 6))
def test_a_push_that_dies_after_any_request_is_finished_by_the_next(writes, line, label_studio, monkeypatch):
    line.add_bare(3)
    call, made = Client.handle_request, []

    def dying(client, request):
        answer = call(client, request)
        made.extend([request] if request.method != "GET" else [])
        if len(made) == writes:
            raise KeyboardInterrupt
        return answer

    with monkeypatch.context() as patch:
        patch.setattr("flawgate.labelling.project._FILES_PER_UPLOAD", 2)
        patch.setattr(Client, "handle_request", dying)
        with pytest.raises(KeyboardInterrupt):
            line.push()
    line.push()
    tasks = label_studio.tasks()
    assert sorted(task["data"]["source_name"] for task in tasks) == [f"bare-{n}.png" for n in range(3)]
    for task in tasks:
        assert len(task["predictions"]) == (picked_as(task) == "informative")
        assert shown(label_studio, task).shape == (HEIGHT, WIDTH, 3)


def test_twins_from_two_pushes_at_one_moment_are_dropped_but_never_with_work_on_them(line, label_studio):
    line.add_bare(3)
    line.push()
    first = label_studio.tasks()
    twins = [{"data": task["data"], "meta": task["meta"]} for task in first]
    label_studio.request("POST", f"/api/projects/{first[0]['project']}/import", json=twins)
    *_, begun, worked = label_studio.tasks()
    label_studio.draft_as_colleague(begun, regions([PIT], WIDTH, HEIGHT))
    draw(label_studio, worked, PIT)
    line.push()
    assert [task["id"] for task in label_studio.tasks()] == [first[0]["id"], begun["id"], worked["id"]]
    assert line.pull().labelled == (worked["data"]["source_name"],)


def test_the_project_survives_a_new_title_and_gains_classes_beside_the_users_edits(line, label_studio):
    line.add_bare(2)
    line.push(budget=1)
    [project] = label_studio.projects()
    config = project["label_config"].replace("#ff3b30", "teal")
    label_studio.request(
        "PATCH", f"/api/projects/{project['id']}/", json={"title": "Line 1", "label_config": config}
    )
    line.add({"a.png": encoded(surface(50)), "a.xml": voc(PIT._replace(label="$image &lt;1&gt; &amp; Riß"))})
    assert line.push(suspect_share=0.2).project == "Line 1"
    [project] = label_studio.projects()
    assert 'background="teal"' in project["label_config"]
    assert project["parsed_label_config"]["defects"]["labels"] == ["pit", "$image <1> & Riß"]


def test_someone_elses_project_is_left_alone(line, label_studio):
    config = '<View><Text name="t" value="$t"/><Rating name="r" toName="t"/></View>'
    label_studio.request("POST", "/api/projects/", json={"title": "Reviews", "label_config": config})
    with pytest.raises(FlawgateError, match=r"did not make.*relabel\.project"):
        line.push(project="Reviews")
    assert label_studio.projects()[0]["label_config"] == config


def test_with_no_champion_and_no_labels_a_random_batch_fills_all_three_splits(line, label_studio):
    line.add_bare(12)
    source = line.root / "source-3"
    shutil.rmtree(line.root / "registry")
    shutil.rmtree(line.data)
    import_source(str(source), line.data, DataSettings())
    assert line.status().url is None
    assert "no champion" in line.push(budget=10).summary()
    for task in label_studio.tasks():
        assert not task["predictions"]
        draw(label_studio, task, PIT._replace(label="defect"))
    splits = line.pull().splits
    assert (splits["train"], splits["val"] + splits["test"]) == (7, 3)


def test_a_personal_token_works_and_is_renewed(line, label_studio, monkeypatch):
    token = label_studio.request("POST", "/api/token/").json()["token"]
    try:
        monkeypatch.setenv("LABEL_STUDIO_API_KEY", token)
        line.add_bare(1)
        assert len(line.push().sent) == 1
        expired = {"additional_headers": {"Authorization": "Bearer expired"}}
        assert len(Client.from_environment().sdk.projects.list(request_options=expired).items) == 1
    finally:
        label_studio.request("POST", "/api/token/blacklist/", json={"refresh": token})
    with pytest.raises(FlawgateError, match="refused the token"):
        line.status()


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("API_KEY", "secret" * 5, "refused the token.*LABEL_STUDIO_API_KEY"),
        ("API_KEY", "secret.secret.secret", "refused the token.*LABEL_STUDIO_API_KEY"),
        ("API_KEY", "secret\nsecret", "Set LABEL_STUDIO_API_KEY"),
        ("API_KEY", "", "Set LABEL_STUDIO_API_KEY"),
        ("URL", "", "Set LABEL_STUDIO_URL"),
        ("URL", "http://me:secret@127.0.0.1", "Set LABEL_STUDIO_URL"),
        ("URL", "{url}/projects/1", "does not answer as Label Studio does"),
        ("URL", "http://127.0.0.1:{stopped}", "does not answer .*refused"),
    ],
    ids=["legacy", "personal", "two lines", "no token", "no address", "password", "a page", "stopped"],
)
def test_a_bad_connection_is_named_and_shows_no_secret(
    variable, value, message, line, label_studio, monkeypatch
):
    monkeypatch.setenv(f"LABEL_STUDIO_{variable}", value.format(url=label_studio.url, stopped=free_port()))
    for step in (line.push, line.pull):
        with pytest.raises(FlawgateError, match=message) as caught:
            step()
        assert "secret" not in str(caught.value)
    assert line.dataset.version == 3
