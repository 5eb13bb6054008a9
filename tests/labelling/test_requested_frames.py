"""Reviewed and invalid frames, which no model picks, against a real Label Studio."""

from collections import Counter

from flawgate.artifacts.digests import compute_checksum
from flawgate.monitoring.reviews import submit_reviewed_frame
from tests.labelling.line import HEIGHT, PIT, WIDTH, encoded, surface


def count_kinds(pushed):
    return Counter(image.picked_as for image in pushed.sent)


def test_reviewed_frames_are_sent_first_and_their_serial_becomes_their_group(line, label_studio):
    line.add_bare(10)
    frames = [encoded(surface(seed)) for seed in (20, 21, 22)]
    for content, serial in zip(frames, ["SN1", "SN1", "SN2"], strict=True):
        submit_reviewed_frame(line.registry.store, content, serial, is_defective=True)
    assert line.status().captured_reviewed == 3
    assert count_kinds(line.push(budget=5)) == {"reviewed": 3, "random": 1, "informative": 1}
    for task in label_studio.tasks():
        if task["meta"]["flawgate"]["picked_as"] == "reviewed":
            assert (task["predictions"], task["meta"]["flawgate"]["format"]) == ([], 2)
            label_studio.draw(task, [PIT], WIDTH, HEIGHT)
    line.pull()
    first, second, third = (line.dataset.entries[compute_checksum(content)] for content in frames)
    assert [(s.part, s.split) for s in (first, second, third)] == [("SN1", "train")] * 2 + [("SN2", "train")]
    assert first.group == second.group != third.group


def test_invalid_frames_take_a_tenth_of_a_batch_and_enter_the_dataset(line, label_studio):
    line.add_bare(10)
    for seed in range(20, 30):
        line.capture(encoded(surface(seed)[:50, :60]), "invalid")
    assert count_kinds(line.push(budget=10)) == {"invalid": 1, "random": 2, "informative": 7}
    [task] = [task for task in label_studio.tasks() if task["meta"]["flawgate"]["picked_as"] == "invalid"]
    label_studio.submit(task, [])
    line.pull()
    assert line.dataset.entries[task["meta"]["flawgate"]["image_id"]].width == 60
    assert count_kinds(line.push(budget=15)) == {"invalid": 5, "informative": 1}
