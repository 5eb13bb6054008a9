import numpy as np
import onnx
import pytest

from flawgate.artifacts.model_card import NetworkInterface
from flawgate.dataset.importing import import_source
from flawgate.dataset.versions import open_dataset
from flawgate.demo.noise import PortableRng
from flawgate.demo.pipes import generate_pipe_image
from flawgate.export.anomaly_backbone import export_anomaly_backbone
from flawgate.export.anomaly_fit import (
    GOOD_REVIEW_RATE,
    add_anomaly_model,
    fit_normalization,
    refit_anomaly_model,
)
from flawgate.export.anomaly_graph import AnomalyGraph
from flawgate.export.patch_scorers import Linear, PatchClassifier, fit_memory_bank, select_coreset
from flawgate.export.quantization import generate_quantized_networks
from flawgate.export.synthetic_defects import generate_defects
from flawgate.inference.anomaly import compute_top_mean, score_anomaly
from flawgate.inference.detector import Proposer
from flawgate.inference.runtime import Runtime
from flawgate.settings.anomaly import AnomalySettings
from flawgate.settings.data import DataSettings
from flawgate.steps.split import split_dataset
from tests.export.test_onnx_export import FRAMING, TILES, export_network, run_network


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (64, 64), (200, 90)])
@pytest.mark.parametrize("grey", [0, 120, 255])
def test_generated_defects_change_the_masked_pixels_and_not_the_input(shape, grey):
    pixels, rng = np.full((*shape, 3), grey, np.uint8), np.random.default_rng(0)
    for _ in range(10):
        result, mask = generate_defects(pixels, rng)
        assert (result.shape, mask.shape) == (pixels.shape, shape)
        assert not mask.any() or (result != pixels)[mask].mean() > 0.3
        assert (result == result[..., :1]).all(), "a grey image must stay grey"
    assert (pixels == grey).all()


def test_the_coreset_keeps_a_rare_cluster():
    points = np.random.default_rng(0).normal(size=(4000, 8)).astype(np.float32)
    points[1234] += 20
    assert select_coreset(points, 32).max() > 15


@pytest.mark.parametrize(("image_count", "expected_rate"), [(9, 0.1), (99, GOOD_REVIEW_RATE)])
def test_new_good_images_exceed_the_threshold_at_the_stated_rate(image_count, expected_rate):
    rng, scores = np.random.default_rng(0), []
    for _ in range(60):
        maps = rng.gumbel(size=(image_count + 50, 1, 2, 3, 3)) * [[[3]], [[0.2]]] + [[[10]], [[-5]]]
        layer = fit_normalization(maps[:image_count])
        scores += [compute_top_mean(layer.apply(each[0].T).max(axis=2)) for each in maps[image_count:]]
    assert expected_rate / 2 < np.mean(np.array(scores) > 1) < 1.5 * expected_rate


def test_identical_good_images_score_at_most_the_threshold():
    maps = np.full((5, 1, 2, 3, 3), 7, np.float32)
    assert 0 < fit_normalization(maps).apply(maps[0, 0].T).max() < 0.9


def add_random_scorers(graph, features, path):
    """Save `graph` with scorers that are fitted to `TILES`, and return their expected output."""
    rng = np.random.default_rng(0)
    path.write_bytes(graph.serialize_up_to(features))
    maps = run_network(path, TILES)[0].transpose(0, 2, 3, 1)
    bank = fit_memory_bank(maps[1:].reshape(-1, maps.shape[3]), rng)
    hidden, output = (
        Linear(rng.normal(size=shape) / 10, np.ones(shape[1])) for shape in ((maps.shape[3], 4), (4, 1))
    )
    classifier = PatchClassifier(hidden, output)
    graph.add_output(graph.add_scorers(features, bank, classifier), "scores", rank=4)
    onnx.save(graph.model, path)
    patches = maps[0].reshape(-1, maps.shape[3])
    distances = np.linalg.norm(bank.whitening.apply(patches)[:, None] - bank.points, axis=2).min(axis=1)
    return np.stack([distances, classifier.compute_logits(patches)]).reshape(2, *maps.shape[1:3])


@pytest.mark.end_to_end
def test_the_graph_computes_the_scorers_and_int8_leaves_them_in_float(tmp_path):
    path = export_network(tmp_path / "model.onnx")
    layer_count = next(generate_quantized_networks(path, FRAMING, list(TILES))).layer_count
    graph = AnomalyGraph(onnx.load(path))
    expected = add_random_scorers(graph, graph.add_shared_features(), path)
    np.testing.assert_allclose(run_network(path, TILES)["scores"][0], expected, rtol=1e-3, atol=1e-3)
    quantized = next(generate_quantized_networks(path, FRAMING, list(TILES)))
    assert quantized.layer_count == layer_count
    assert [output.any_name for output in quantized.network.outputs] == ["boxes", "embedding", "scores"]


@pytest.mark.end_to_end
def test_a_separate_backbone_runs_in_the_detectors_graph_at_its_own_scale(tmp_path):
    path = export_network(tmp_path / "model.onnx")
    graph, settings = AnomalyGraph(onnx.load(path)), AnomalySettings(backbone="dinov2", scale=1.5)
    expected = add_random_scorers(graph, graph.add_backbone(export_anomaly_backbone(settings, FRAMING)), path)
    assert expected.shape == (2, 6, 9)
    np.testing.assert_allclose(run_network(path, TILES)["scores"][0], expected, rtol=0.01, atol=0.01)


def test_a_patch_far_from_the_bank_is_flagged_whatever_its_logit():
    layer = fit_normalization(np.random.default_rng(0).normal(size=(50, 1, 2, 3, 3)))
    assert layer.apply(np.array([[20, -1000]])).max() > 1


@pytest.mark.end_to_end
def test_scorers_that_are_refitted_in_int8_undo_the_shift_of_the_scores(tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(40):
        (tmp_path / f"images/{number}.bmp").write_bytes(generate_pipe_image([], PortableRng(7, number))[0])
    import_source(str(tmp_path / "images"), tmp_path / "data", DataSettings(), unlabelled_is_good=True)
    dataset, splits = (
        open_dataset(tmp_path / "data"),
        split_dataset(tmp_path / "data", tmp_path / "split.json"),
    )
    interface, path = NetworkInterface(classes=("a", "b"), framing=FRAMING, window=None), tmp_path / "a.onnx"
    model = add_anomaly_model(export_network(path), interface, dataset, splits, AnomalySettings(), path)
    assert (model.train_images, model.validation_images) == (28, 6)

    quantized = next(generate_quantized_networks(path, FRAMING, list(TILES)))
    refitted = refit_anomaly_model(quantized.network, interface, dataset, splits)
    quantized._replace(network=refitted).save(tmp_path / "int8.xml")
    images = [interface.decode_image(dataset.image_bytes(s)) for s in splits.get_samples("val", dataset)]

    def analyze_images(network):
        proposer = Proposer(Runtime(network, FRAMING), interface)
        return [proposer.analyze_at_nms_ious(pixels, [0.5])[0] for pixels in images]

    before, after = analyze_images(quantized.network), analyze_images(tmp_path / "int8.xml")
    assert np.median([score_anomaly(each).score for each in before]) != pytest.approx(0.5, abs=0.001)
    assert np.median([score_anomaly(each).score for each in after]) == pytest.approx(0.5, abs=0.001)
    assert [each.boxes for each in after] == [each.boxes for each in before]
