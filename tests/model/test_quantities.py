import pytest
from hypothesis import given
from hypothesis import strategies as st

from stockade.model import clock
from stockade.model.errors import InvalidInput
from stockade.model.quantities import format_size, parse_count, parse_duration, parse_millicpu, parse_size


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (parse_size, "2Gi", 2 * 1024**3),
        (parse_size, "2g", 2 * 1024**3),
        (parse_size, "2G", 2 * 1000**3),
        (parse_size, "512MB", 512 * 1000**2),
        (parse_size, " 1.5 GiB ", 1536 * 1024**2),
        (parse_size, "4.1G", 4_100_000_000),
        (parse_millicpu, "500m", 500),
        (parse_millicpu, ".5", 500),
        (parse_count, "500", 500),
        (parse_duration, "90", 90),
        (parse_duration, "1h30m", 5400),
        (parse_duration, "250ms", 0.25),
        (clock.parse_time, "1970-01-02", 86400 * clock.SECOND),
        (clock.parse_time, "1970-01-01t01:00:01+01:00", clock.SECOND),
        (clock.parse_time, "1970-01-01 00:00:01z", clock.SECOND),
    ],
)
def test_quantity_is_read_as_people_write_it(parse, text, value):
    assert parse(text, "--option") == value


@pytest.mark.parametrize("parse", [parse_size, parse_millicpu, parse_count, parse_duration, clock.parse_time])
@pytest.mark.parametrize(
    "text", ["", "-1", "1,5", "1e3", "nan", "\u0663", "1h30", "9" * 400], ids=lambda text: text[:5]
)
def test_unreadable_quantity_is_refused_with_its_option_and_an_example(parse, text):
    with pytest.raises(InvalidInput, match=r"^--option: .*write one like"):
        parse(text, "--option")


@pytest.mark.parametrize("text", ["2026", "1767225600"])
def test_bare_number_is_not_guessed_to_be_seconds_ago(text):
    with pytest.raises(InvalidInput, match="not a time"):
        clock.parse_time(text, "--since")


def test_duration_as_a_time_is_that_long_ago():
    before, moment, after = clock.now(), clock.parse_time("10m", "--since"), clock.now()

    assert before <= moment + 600 * clock.SECOND <= after


@given(st.integers(0, 2**60))
def test_printed_size_reads_back(size):
    assert parse_size(format_size(size), "size") == size


@given(st.integers(0, 2**55))
def test_printed_time_reads_back(moment):
    assert clock.parse_time(clock.format_time(moment), "time") == moment
