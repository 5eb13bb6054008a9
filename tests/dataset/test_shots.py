from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

from flawgate.dataset import shots
from flawgate.dataset.neighbours import label_components
from flawgate.demo.pipes import write_pipe_images
from tests.dataset.frames import as_image, render_shot, ring, sample_of, surface


def find_components(images):
    """Return the index sets of the images that are linked to another."""
    links = shots.match_shots([sample_of(image, str(index)) for index, image in enumerate(images)]).links
    components = defaultdict(set)
    for index, label in enumerate(label_components(len(images), links)):
        components[label].add(index)
    return [indices for indices in components.values() if len(indices) > 1]


@pytest.mark.parametrize("fixture", [False, True])
@pytest.mark.parametrize("part_count", [12, 60])
def test_exposures_of_one_part_are_linked(part_count, fixture):
    images = [render_shot(part, shot, fixture=fixture) for part in range(part_count) for shot in range(4)]
    assert find_components(images) == [set(range(4 * part, 4 * part + 4)) for part in range(part_count)]


@pytest.mark.parametrize(
    "crop", [(4, 3, 164, 163), (10, 0, 170, 160), (11, 9, 171, 169), (0, 0, 146, 160), (8, 6, 156, 152)]
)
def test_overlapping_crop_is_linked_to_its_part_only(crop):
    images = [render_shot(part, 2) for part in range(100)]
    assert find_components([*images, render_shot(7, 4, crop=crop)]) == [{7, 100}]


def test_index_finds_the_exposures_in_a_dataset_larger_than_its_leaves(monkeypatch):
    monkeypatch.setattr(shots, "_LEAF_SIZE", 32)
    images = [render_shot(part, shot) for shot in (1, 3) for part in range(200)]
    components = find_components(images)
    assert len(components) >= 196
    assert all(indices == {min(indices), min(indices) + 200} for indices in components)


@pytest.mark.parametrize("count", [0, 1, 2, 5, 20, 200])
def test_different_parts_are_not_linked(count):
    assert find_components([surface(seed) for seed in range(count)]) == []
    assert find_components([ring(seed, light=0.2, defect=seed % 2) for seed in range(count)]) == []


def test_different_parts_in_one_pose_under_a_fixed_camera_are_not_linked(tmp_path):
    write_pipe_images(tmp_path, count=150, seed=3)
    assert find_components([Image.open(path).convert("RGB") for path in sorted(tmp_path.glob("*.bmp"))]) == []


@pytest.mark.parametrize("cell_count", [4, 6, 8])
def test_images_with_little_detail_do_not_match_by_chance(cell_count):
    values = np.random.default_rng(0).uniform(60, 250, (100, cell_count, cell_count))
    images = [as_image(cells).resize((48, 48), Image.Resampling.NEAREST) for cells in values]
    matches = shots.match_shots([sample_of(image, str(index)) for index, image in enumerate(images)])
    assert (matches.links, matches.unresolved) == ([], {})


def test_parts_of_a_second_product_are_not_linked_for_being_alike():
    values = np.random.default_rng(0).uniform(60, 250, (30, 4, 4))
    values[:, 1:3, 1:3] = 0
    product = [as_image(cells).resize((48, 48), Image.Resampling.NEAREST) for cells in values]
    components = find_components(product + [surface(seed) for seed in range(90)])
    assert sum(map(len, components)) <= 4


def test_blank_frames_and_single_marks_are_not_linked():
    images = [as_image(np.full((64, 64), level)) for level in (0, 20, 255)]
    for level in (100, 150):
        pixels = np.full((64, 64), level)
        pixels[20:26, 30:36] = 30
        images.append(as_image(pixels))
    assert find_components(images + [surface(seed) for seed in range(30)]) == []


def test_component_over_the_size_limit_is_reported_as_unresolved(monkeypatch):
    monkeypatch.setattr(shots, "_MAX_SHOTS", 3)
    images = [render_shot(0, shot) for shot in range(4)] + [render_shot(part, 0) for part in range(1, 40)]
    matches = shots.match_shots([sample_of(image, str(index)) for index, image in enumerate(images)])
    assert (matches.links, matches.unresolved.keys()) == ([], {0, 1, 2, 3})
