import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawgate.cluster.cron import convert_cron
from flawgate.errors import SettingsError


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 2 * * 1", "0 0 2 * * 1"),
        (" */15  6-18/2 1,15 JAN-jun * ", "0 */15 6-18/2 1,15 jan-jun *"),
        ("0 2 * * 7", "0 0 2 * * 0"),
        ("0 2 * * 5-7", "0 0 2 * * 0,5,6"),
        ("0 2 * * Sat-Sun", "0 0 2 * * 0,6"),
        ("0 2 * * mon-fri/2", "0 0 2 * * 1,3,5"),
        ("0 2 29 2 */2", "0 0 2 29 2 */2"),
        ("@weekly", "0 0 0 * * 0"),
    ],
)
def test_seconds_go_first_and_sunday_is_zero(expression, expected):
    assert convert_cron(expression) == expected


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("", "Give five fields"),
        ("0 0 2 * * 1", "Give five fields"),
        ("60 2 * * 1", "'60' is not a valid minute"),
        ("0 5-2 * * 1", "'5-2' is not a valid hour"),
        ("0 2 0 * *", "'0' is not a valid day of the month"),
        ("0 2 * mon *", "'mon' is not a valid month"),
        ("0 2 * * 8", "'8' is not a valid day of the week"),
        ("*/0 2 * * 1", "is not a valid minute"),
        ("0 2 * * 1,", "'' is not a valid day of the week"),
        ("0 2 * * */2,7", r"mixes \* with a list"),
        ("0 2 30 feb *", "matches no date"),
    ],
)
def test_an_invalid_expression_is_rejected_with_the_name_of_the_field(expression, message):
    with pytest.raises(SettingsError, match=message):
        convert_cron(expression)


@st.composite
def generate_field(draw, minimum, maximum):
    """Return a valid list of values and ranges, and the set of numbers that it matches."""
    terms, values = [], set()
    for _ in range(draw(st.integers(1, 3))):
        first = draw(st.integers(minimum, maximum))
        last, step = draw(st.integers(first, maximum)), draw(st.integers(1, 3))
        terms.append(str(first) if first == last else f"{first}-{last}" + (f"/{step}" if step > 1 else ""))
        values.update(range(first, last + 1, step))
    return ",".join(terms), values


@given(st.tuples(*(generate_field(*bounds) for bounds in [(0, 59), (0, 23), (1, 31), (1, 12), (0, 7)])))
def test_every_valid_expression_converts_to_the_same_times(fields):
    texts, (_, weekdays) = [text for text, _ in fields], fields[-1]
    *converted_texts, converted_weekdays = convert_cron(" ".join(texts)).split()
    assert converted_texts == ["0", *texts[:-1]]
    expected = {0 if day == 7 else day for day in weekdays}
    assert set(map(int, converted_weekdays.split(","))) == expected
