import numpy as np
import pytest

from flawgate.imaging.framing import Framing, Tiling
from flawgate.imaging.tiles import cut_tiles
from flawgate.inference.anomaly import score_anomaly
from flawgate.inference.detector import Analysis
from flawgate.settings.rules import RuleSettings

WHOLE = Framing(width=128, height=128)
TILED = Framing(width=64, height=64, tiling=Tiling(scale=0.5, overlap_px=16))


def make_analysis(width, height, framing):
    tiles = cut_tiles(np.zeros((height, width, 3), np.uint8), framing)
    maps = np.zeros((len(tiles), framing.height // 16, framing.width // 16), np.float32)
    return Analysis([], tiles, {"anomaly_map": maps}), maps


def test_a_graph_without_an_anomaly_map_has_no_score():
    assert score_anomaly(make_analysis(64, 64, WHOLE)[0]._replace(outputs={})) is None


def test_the_score_is_the_mean_of_the_top_patches_and_the_box_covers_the_connected_ones():
    analysis, maps = make_analysis(256, 256, WHOLE)
    maps[0, 1, 2], maps[0, 2, 3], maps[0, 2, 4], maps[0, 7, 7] = 4, 3, 1, 3.6
    assert score_anomaly(analysis) == (2.9, (64, 32, 128, 96))


def test_padding_is_not_scored_and_the_box_ends_at_the_image_border():
    analysis, maps = make_analysis(128, 40, WHOLE)
    maps[0, 2, 0], maps[0, 3:] = 2, 9
    assert score_anomaly(analysis) == (0.5, (0, 32, 16, 40))


def test_patches_outside_the_inspected_region_are_not_scored():
    analysis, maps = make_analysis(224, 128, TILED)
    maps[0, 0, 0], maps[1, 3, 3] = 2, 8
    assert score_anomaly(analysis) == (2.5, (192, 96, 224, 128))
    rules = RuleSettings(ignore_regions=((190, 90, 224, 128),))
    assert score_anomaly(analysis, rules) == (0.5, (0, 0, 32, 32))


@pytest.mark.parametrize("framing", [WHOLE, TILED])
def test_the_box_is_inside_the_image_for_any_size(framing):
    rng = np.random.default_rng(0)
    for width, height in rng.integers(2, 400, (50, 2)).tolist():
        analysis, maps = make_analysis(width, height, framing)
        maps[:] = rng.random(maps.shape)
        x1, y1, x2, y2 = score_anomaly(analysis).box_xyxy
        assert 0 <= x1 < x2 <= width
        assert 0 <= y1 < y2 <= height
