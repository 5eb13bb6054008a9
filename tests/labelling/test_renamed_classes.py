"""Push and pull after the champion's class has been renamed, against a real Label Studio."""

import pytest

from flawgate.dataset.renaming import rename_class
from flawgate.dataset.reverting import revert_dataset
from tests.inference.stand_in import write_stand_in
from tests.labelling.line import HEIGHT, PIT, WIDTH, encoded, surface, voc
from tests.registry.publishing import make_judgement, make_lineage, promote_version


def rename_by_command(line):
    rename_class(line.data, "pit", "pore")


def rename_by_import(line):
    dataset, files = line.dataset, {}
    for sample in dataset.labelled:
        files[sample.id + sample.suffix] = dataset.image_bytes(sample)
        files[f"{sample.id}.xml"] = voc(*(box._replace(label="pore") for box in sample.boxes))
    line.add(files)


@pytest.mark.parametrize("rename", [rename_by_command, rename_by_import])
def test_a_push_offers_the_new_name_and_a_pull_does_not_restore_the_old(line, label_studio, rename, tmp_path):
    origin = {"data_version": line.dataset.version, "data_digest": line.dataset.digest}
    model, model_lineage = write_stand_in(tmp_path / "model"), make_lineage("dark").model_copy(update=origin)
    version = line.registry.register_model(
        model, lambda *_: b"", model_lineage, make_judgement("dark")
    ).version
    promote_version(line.registry, version)
    line.add({f"dark-{seed}.png": encoded(surface(seed) // 4) for seed in range(4)})
    line.push(budget=1, random_share=0)
    [waiting_task] = label_studio.tasks()

    rename(line)
    line.push(budget=4, random_share=0)
    offered_labels = [
        region["value"]["rectanglelabels"]
        for task in label_studio.tasks()
        if task["id"] != waiting_task["id"]
        for region in task["predictions"][0]["result"]
    ]
    assert offered_labels == [["pore"]] * 3

    label_studio.draw(waiting_task, [PIT], WIDTH, HEIGHT)
    [name] = line.pull().labelled
    assert [box.label for box in line.sample(name).boxes] == ["pore"]

    revert_dataset(line.data, line.dataset.version - 1)
    assert (line.pull().changed, line.sample(name).boxes) == (False, None)
