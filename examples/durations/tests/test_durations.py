import pytest
from durations import parse_duration

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 604800

DURATIONS = {
    "0s": 0,
    "45s": 45,
    "90m": 90 * MINUTE,
    "12h": 12 * HOUR,
    "3d": 3 * DAY,
    "2w": 2 * WEEK,
    "250ms": 0.25,
    "1.5h": 90 * MINUTE,
    ".5m": 30,
    "1h30m": 90 * MINUTE,
    "1d 2h 3m 4s": DAY + 2 * HOUR + 3 * MINUTE + 4,
    "1m500ms": 60.5,
    "  10s ": 10,
    "5 min": 5 * MINUTE,
    "20 secs": 20,
    "1 second": 1,
    "2 Hours": 2 * HOUR,
    "3 hrs": 3 * HOUR,
    "1 week, 1 day": WEEK + DAY,
    "2 days and 3 hours": 2 * DAY + 3 * HOUR,
    "40 milliseconds": 0.04,
    "-15m": -15 * MINUTE,
    "+1h": HOUR,
    "-1h30m": -90 * MINUTE,
    "2:05": 125,
    "0:59.5": 59.5,
    "1:02:03": HOUR + 123,
    "100:00:00": 100 * HOUR,
    "-0:30": -30,
    "PT45S": 45,
    "PT1H30M": 90 * MINUTE,
    "P1DT12H": 36 * HOUR,
    "P2W": 2 * WEEK,
    "pt0.5s": 0.5,
}
NOT_DURATIONS = ["", "12", "h", "1x", "1h1h", "1:60", "1:2:3:4", "P", "PT", "P1Y", "P1M", "1h and", "--1s"]


@pytest.mark.parametrize("text", DURATIONS)
def test_parses(text):
    assert parse_duration(text) == pytest.approx(DURATIONS[text])


@pytest.mark.parametrize("text", NOT_DURATIONS)
def test_refuses(text):
    with pytest.raises(ValueError):
        parse_duration(text)
