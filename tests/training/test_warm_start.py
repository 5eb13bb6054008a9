import shutil

import pytest
import torch

from flawgate.artifacts.model_card import CARD_FILE, WEIGHTS_FILE, ModelCard
from flawgate.artifacts.provenance import PROVENANCE_FILE, Provenance
from flawgate.dataset.changes import begin_change
from flawgate.dataset.importing import import_source
from flawgate.dataset.renaming import rename_class
from flawgate.dataset.versions import open_dataset
from flawgate.demo.pipes import write_pipe_images
from flawgate.models.network import Network
from flawgate.models.weights import load_weights
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.data import DataSettings
from flawgate.steps.baseline import pin_baseline
from flawgate.training.warm_start import apply_warm_start, get_warm_start_error


@pytest.fixture
def champion(workspace):
    """Its directory, and the settings that it was trained with."""
    directory = shutil.copytree(workspace.fetch_model("1"), workspace.root / "champion")
    settings = Provenance.load(directory / PROVENANCE_FILE).settings | {"start_from": "champion"}
    return directory, CandidateSettings.model_validate(settings)


def test_the_champion_is_pinned_only_once_the_data_is_no_longer_its_own(workspace, champion, tmp_path):
    directory, candidate = champion
    assert pin_baseline(workspace.registry, workspace.data, tmp_path / "pin").version is None
    write_pipe_images(tmp_path / "more", count=40, seed=9)
    import_source(str(tmp_path / "more"), workspace.data, DataSettings())
    assert pin_baseline(workspace.registry, workspace.data, tmp_path / "pin").version == "1"

    dataset = open_dataset(workspace.data)
    assert get_warm_start_error(directory / WEIGHTS_FILE, candidate, dataset) is None
    network = Network(candidate, len(dataset.classes))
    warm_start = apply_warm_start(directory / WEIGHTS_FILE, network, dataset, dataset.in_split("train"))
    assert warm_start.new_fraction == pytest.approx(40 / 640, abs=0.01)
    theirs = load_weights(directory / WEIGHTS_FILE)[0]
    assert all(torch.equal(tensor, theirs[name]) for name, tensor in network.named_parameters())


@pytest.mark.parametrize(
    ("new", "epochs", "repeat_count"),
    [
        pytest.param(10, "auto", 3, id="a few new images"),
        pytest.param(40, "auto", 1, id="many"),
        pytest.param(10, 50, 1, id="epochs are set"),
    ],
)
def test_only_an_update_repeats_its_new_images(workspace, champion, new, epochs, repeat_count):
    (directory, candidate), dataset = champion, open_dataset(workspace.data)
    samples, unseen = dataset.in_split("train")[:100], dataset.in_split("test")[:new]
    network = Network(candidate.model_copy(update={"epochs": epochs}), len(dataset.classes))
    warm_start = apply_warm_start(directory / WEIGHTS_FILE, network, dataset, samples + unseen)
    assert warm_start.list_epoch_samples(samples + unseen) == samples + unseen * repeat_count


def test_a_champion_with_other_settings_or_that_saw_test_images_is_not_started_from(workspace, champion):
    (directory, candidate), dataset = champion, open_dataset(workspace.data)
    longer = candidate.model_copy(update={"preset": "thorough"})
    assert "other settings" in get_warm_start_error(directory / WEIGHTS_FILE, longer, dataset)
    provenance = Provenance.load(directory / PROVENANCE_FILE)
    leaked = provenance.model_copy(update={"seen_images": (dataset.in_split("test")[0].id,)})
    leaked.save(directory / PROVENANCE_FILE)
    assert "test images" in get_warm_start_error(directory / WEIGHTS_FILE, candidate, dataset)


def test_known_classes_keep_their_outputs_by_name_and_a_new_class_lengthens_the_retrain(workspace, champion):
    (directory, candidate), dataset = champion, open_dataset(workspace.data)
    first, second, third, _ = dataset.classes
    card = ModelCard.load(directory / CARD_FILE)
    known = card.network.model_copy(update={"classes": (third, "dropped", first, second)})
    card.model_copy(update={"network": known}).save(directory / CARD_FILE)
    network = Network(candidate, 4)
    fresh = {name: tensor.detach().clone() for name, tensor in network.get_class_parameters().items()}
    assert (
        apply_warm_start(directory / WEIGHTS_FILE, network, dataset, dataset.in_split("train")).new_fraction
        > 0.25
    )
    theirs = load_weights(directory / WEIGHTS_FILE)[0]
    assert len(fresh) == 6
    for name, tensor in network.get_class_parameters().items():
        assert torch.equal(tensor[:3], theirs[name][[2, 3, 0]])
        assert torch.equal(tensor[3], fresh[name][3])


def relabel_boxes(data_directory, new_names):
    """Store what an import of relabelled files stores: the old names stay in the class list."""
    with begin_change(data_directory) as change:
        samples = [
            sample.model_copy(
                update={
                    "boxes": tuple(b._replace(label=new_names.get(b.label, b.label)) for b in sample.boxes)
                }
            )
            for sample in change.before.labelled
        ]
        classes = tuple(dict.fromkeys([*change.before.classes, *new_names.values()]))
        change.commit(samples, "Import", classes=classes, window=None)


@pytest.mark.parametrize(
    ("rename", "expected_rows"),
    [
        pytest.param(lambda data, a, b: rename_class(data, a, "new"), {0: 0, 1: 1, 2: 2, 3: 3}, id="command"),
        pytest.param(
            lambda data, a, b: relabel_boxes(data, {a: "new"}), {4: 0, 1: 1, 2: 2, 3: 3}, id="import"
        ),
        pytest.param(
            lambda data, a, b: relabel_boxes(data, {a: b, b: a}), {0: 1, 1: 0, 2: 2, 3: 3}, id="swap"
        ),
        pytest.param(lambda data, a, b: rename_class(data, a, b), {1: 2, 2: 3}, id="merge"),
    ],
)
def test_a_renamed_class_keeps_its_output_row_and_is_not_new(workspace, champion, rename, expected_rows):
    model_directory, candidate = champion
    rename(workspace.data, *open_dataset(workspace.data).classes[:2])
    dataset = open_dataset(workspace.data)
    network = Network(candidate, len(dataset.classes))
    assert (
        apply_warm_start(
            model_directory / WEIGHTS_FILE, network, dataset, dataset.in_split("train")
        ).new_fraction
        == 0
    )
    source_weights = load_weights(model_directory / WEIGHTS_FILE)[0]
    for name, tensor in network.get_class_parameters().items():
        assert torch.equal(tensor[list(expected_rows)], source_weights[name][list(expected_rows.values())])
