import numpy as np
import pytest
from PIL import Image

from flawgate.dataset.duplicates import filter_similar, find_duplicates
from tests.dataset.frames import as_image, encode, random_copy, resize, ring, sample_of, surface


def make_samples(images):
    return [sample_of(image, f"{number}.png") for number, image in enumerate(images)]


def find_pairs(images):
    return {tuple(sorted(pair)) for pair in find_duplicates(make_samples(images), [True] * len(images))}


TRANSFORMS = {
    "jpeg": lambda image: encode(image, "JPEG", quality=40),
    "webp": lambda image: encode(image, "WEBP"),
    "halved": lambda image: resize(image, 0.5),
    "enlarged": lambda image: resize(image, 3.3),
    "stretched": lambda image: image.resize((416, 416)),
    **{pose.name.lower(): lambda image, pose=pose: image.transpose(pose) for pose in Image.Transpose},
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_a_duplicate_is_paired_with_its_original_alone(transform):
    originals = [surface(seed, (200, 150)) for seed in range(12)]
    assert find_pairs([*originals, transform(originals[3])]) == {(3, 12)}


@pytest.mark.parametrize(("count", "pairs"), [(0, set()), (1, set()), (2, {(0, 1)})])
def test_the_smallest_sets(count, pairs):
    assert find_pairs([surface(0)] * count) == pairs


def test_twenty_duplicates_of_one_image_are_all_found():
    rng = np.random.default_rng(1)
    originals = [surface(seed, (200, 200)) for seed in range(30)]
    pairs = find_pairs([*originals, *(random_copy(originals[0], rng) for _ in range(20))])
    assert {index for pair in pairs for index in pair} == {0, *range(30, 50)}


def test_duplicates_are_found_in_a_set_too_large_to_compare_in_full():
    originals = [surface(seed) for seed in range(900)]
    duplicates = [encode(image.transpose(Image.Transpose.ROTATE_90), "JPEG") for image in originals[:100]]
    assert find_pairs(originals + duplicates) == {(number, 900 + number) for number in range(100)}


@pytest.mark.parametrize("light", [0, 0.03, 0.2])
@pytest.mark.parametrize("count", [40, 400])
def test_similar_rings_are_not_duplicates(count, light):
    pairs = find_pairs([ring(seed, light, defect=seed % 2) for seed in range(1000, 1000 + count)])
    assert len(pairs) <= count // 10


@pytest.mark.parametrize("transform", ["halved", "stretched", "rotate_90"])
def test_a_duplicate_is_found_among_similar_frames(transform):
    rings = [ring(seed) for seed in range(60)]
    assert find_pairs([*rings, TRANSFORMS[transform](rings[7])]) == {(7, 60)}


def test_a_small_defect_distinguishes_two_frames():
    assert find_pairs([ring(0), ring(0, defect=True)]) == set()


@pytest.mark.parametrize("noise", [0, 3])
def test_blank_frames_are_no_duplicates_of_each_other(noise):
    rng = np.random.default_rng(0)
    blanks = [as_image(rng.normal(20, noise, (64, 64))) for _ in range(5)]
    assert find_pairs(blanks + [surface(seed) for seed in range(20)]) == set()


def test_a_few_strips_under_one_light_are_not_duplicates():
    rng = np.random.default_rng(0)
    assert (
        find_pairs([as_image(rng.normal(np.linspace(90, 150, 2048), 4, (128, 2048))) for _ in range(12)])
        == set()
    )


def test_only_queries_are_searched_for():
    samples = make_samples([surface(0), surface(0), surface(1), surface(1)])
    assert find_duplicates(samples, [False, False, False, True]) == [(3, 2)]


def test_filter_similar_searches_only_the_references():
    samples = make_samples([ring(0), surface(0), surface(0), ring(1), surface(1)])
    assert filter_similar(samples[:3], references=samples[3:]) == [samples[0]]
