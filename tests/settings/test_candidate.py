import pytest

from flawgate.errors import FlawgateError
from flawgate.settings.candidate import CandidateSettings
from flawgate.settings.load import load_settings


@pytest.fixture
def candidate(tmp_path):
    def load(keys):
        (tmp_path / "params.yaml").write_text(f"candidates:\n  a: {{{keys}}}\n")
        return load_settings(tmp_path / "params.yaml").candidates["a"]

    return load


@pytest.mark.parametrize(
    ("keys", "title"),
    [
        ("", "flawnet"),
        ("backbone: resnet34", "flawnet+resnet34"),
        ("backbone: resnet18, pretrained: false", "flawnet+resnet18"),
        ("architecture: yolo26n, orepa: false", "yolo26n"),
        ("architecture: mrp-yolo, routing: sigmoid, recipe: mrp-yolo", "mrp-yolo"),
        ("architecture: yolov8n, ghost_v2: true", "yolov8n+ghost_v2"),
        (
            "architecture: yolov8n, ghost_v2: true, fadh: true, dynamic_atss: true, anchor_size: 5",
            "fp-yolov8",
        ),
        ("architecture: fp-yolov8, fadh: false, rep_head: true", "yolov8n+ghost_v2+dynamic_atss+rep_head"),
    ],
)
def test_switches_override_the_preset_and_survive_a_dump(candidate, keys, title):
    settings = candidate(keys)
    assert settings.title == title
    assert CandidateSettings.model_validate(settings.model_dump(mode="json")) == settings


def test_a_recipe_fills_in_only_what_is_left_out(candidate):
    settings = candidate("recipe: mrp-yolo, batch_size: 16, image_size: auto")
    assert (settings.epochs, settings.optimizer, settings.learning_rate) == (150, "SGD", 0.01)
    assert (settings.batch_size, settings.image_size, settings.architecture) == (16, "auto", "flawnet")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("architecture: FP-YOLO8", "a.architecture: no such architecture. Did you mean fp-yolov8?"),
        ("architecture: resnet", "`flawgate architectures` lists them"),
        ("architecture: mrp-yolo, fadh: true", "fadh and rep_head are both heads"),
        (
            "architecture: yolov8s, orepa: true",
            "orepa fits only yolov8n, fp-yolov8, mrp-yolo, and not yolov8s",
        ),
        ("architecture: yolov8n, pretrained: false", "backbone and pretrained are settings of flawnet"),
        ("preset: fast", "a.preset: Input should be 'quick', 'default' or 'thorough'"),
        ("routing: sigmoid", "routing is a setting of dynamic_conv, which is off"),
        ("recipe: [fp]", "a.recipe: Input should be 'fp-yolov8' or 'mrp-yolo'"),
        ("epochs: 0", "a.epochs: Input should be greater than or equal to 1, or 'auto' (found 0)"),
        ("image_size: large", "a.image_size: Input should be a valid integer, or 'auto'"),
        ("start_from: 1.5", "a.start_from: Input should be a valid integer, or a valid string"),
    ],
)
def test_a_mistake_gets_one_line(candidate, keys, complaint):
    with pytest.raises(FlawgateError) as caught:
        candidate(keys)
    _, line = str(caught.value).splitlines()
    assert complaint in line
