import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.errors import ImageTooLargeError
from flawgate.imaging.memory import read_header
from flawgate.monitoring.memory import MAX_BODY_BYTES, MIB, ImageMemory, compute_memory_limits
from tests.inference.stand_in import png

IMAGE = png(0, (2000, 2000))


@given(st.integers(1, 8), st.integers(100, 600), st.integers(10_000, 200_000))
def test_the_limits_of_all_workers_fit_the_total(worker_count, worker_mib, total_mib):
    limits = compute_memory_limits(total_mib * MIB, worker_count, worker_mib * MIB)
    assert 0 < limits.body <= limits.buffered_bodies < limits.images
    assert worker_count * (sum(limits) + worker_mib * MIB) < total_mib * MIB


def test_a_pod_of_2_gib_takes_the_largest_body():
    assert compute_memory_limits(2048 * MIB, 1, 300 * MIB).body == MAX_BODY_BYTES


def test_too_many_workers_for_the_limit_still_take_ordinary_frames(caplog):
    assert compute_memory_limits(2048 * MIB, 8, 300 * MIB) == (32 * MIB, 64 * MIB, 160 * MIB)
    assert "too few for 8 workers" in caplog.text


def test_only_the_images_that_fit_are_decoded_at_once():
    memory, active, counts = ImageMemory(int(2.5 * read_header(IMAGE).decoding_bytes)), set(), []

    def decode_image(_):
        with memory.reserve_for_image(IMAGE):
            active.add(threading.get_ident())
            time.sleep(0.02)
            counts.append(len(active))
            active.remove(threading.get_ident())

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(decode_image, range(12)))
    assert max(counts) == 2


def test_an_image_that_can_never_fit_is_refused():
    with pytest.raises(ImageTooLargeError, match="Raise the service's memory limit"):
        ImageMemory(read_header(IMAGE).decoding_bytes - 1).reserve_for_image(IMAGE)
