from flawgate.labelling.pool import gather_pool
from tests.labelling.line import PIT, encoded, surface, voc


def divided(line, sent=(), share=0.2):
    return gather_pool(line.dataset, line.registry.store, sent).divide(share)


def ids(images):
    return {image.id for image in images}


def test_the_model_never_gets_at_the_reserve_however_much_it_has_picked(line):
    line.add_bare(50)
    first = divided(line)
    assert (len(first.open_to_model), len(first.reserve)) == (40, 10)
    later = divided(line, sent=ids(first.open_to_model[:35]) | ids(first.reserve[:2]))
    assert (later.open_to_model, later.reserve) == (first.open_to_model[35:], first.reserve[2:])


def test_a_frame_kept_for_its_uncertainty_is_never_drawn_for_the_gate(line):
    for seed in range(6):
        line.capture(encoded(surface(seed)), "random" if seed < 2 else "uncertain")
    division = divided(line, share=1.0)
    assert [image.origin.capture_reason for image in division.reserve] == ["random"] * 2
    assert len(division.open_to_model) == 4


def test_the_shots_of_one_part_are_reserved_together(line):
    shots = {f"part{n // 4}_{n}.png": encoded(surface(n)) for n in range(20)}
    line.add(shots, group_by=r"part\d")
    reserve = divided(line).reserve
    assert (len(reserve), len({image.group for image in reserve})) == (4, 1)


def test_a_captured_frame_that_the_dataset_has_is_not_in_the_pool_again(line):
    line.add({"a.png": encoded(surface(1)), "a.xml": voc(PIT), "b.png": encoded(surface(2))})
    line.capture(encoded(surface(1)))
    line.capture(encoded(surface(2)))
    assert [image.name for image in gather_pool(line.dataset, line.registry.store, ()).images] == ["b.png"]


def test_captured_frames_are_grouped_by_serial_with_each_other_and_with_the_dataset(line):
    line.add({"SN1.png": encoded(surface(9))}, group_by=r"SN\d")
    for seed, serial in enumerate(["SN1", "SN2", "SN2", None]):
        line.capture(encoded(surface(seed)), serial=serial)
    images = gather_pool(line.dataset, line.registry.store, ()).images
    groups = {
        serial: {image.group for image in images if image.serial == serial} for serial in ("SN1", "SN2")
    }
    assert groups["SN1"] == {line.sample("SN1.png").group}
    assert (len(groups["SN2"]), len({image.group for image in images})) == (1, 3)
