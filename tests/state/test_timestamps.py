import time

import pyarrow as pa
import pytest

from hinstream.state.time.timestamps import format_time, parse_time, parse_times


@pytest.mark.parametrize(
    "text",
    [
        "Fri Mar 01 2024 10:00:00 GMT+0200",
        "Fri Mar 01 2024 09:00:00 GMT+0100 (Central European Standard Time)",
        "Fri Mar 01 10:00:00 GMT+02:00 2024",
        "1 Mar 2024 03:00 UTC-5",
        "1 Mar 2024 03:00 UTC\N{MINUS SIGN}5",
        "1 Mar 2024 1:30 PM utc+5:30",
        "2024-03-01 10:00:00 UTC +02:00",
        "2024-03-01 10:00:00 +0200 EET",
        "2024-03-01 08:00:00 +0000 UTC",
        "Fri, 01 Mar 2024 08:00:00 GMT",
        "1 Mar 2024 08:00",
        "202403010800",
        "20240301080000",
        20240301080000,
    ],
)
def test_offsets_and_compact_dates(text):
    assert format_time(parse_time(text)) == "2024-03-01T08:00:00Z"


@pytest.mark.parametrize("text", ["1 Mar 2024 10:00 EST", "1 Mar 2024 10:00 EST-5", "1 Mar 2024 10:00 CET+1"])
def test_zone_abbreviation_is_rejected_in_any_local_zone(text):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", "EST5EDT")
            time.tzset()
            with pytest.raises(ValueError, match="is not a time"):
                parse_time(text)
    finally:
        time.tzset()


@pytest.mark.parametrize("make_column", [list, lambda values: pa.array(values, pa.float64())])
def test_number_that_could_be_a_compact_date_is_rejected(make_column):
    times, causes = parse_times(make_column([20240201, 202402011030, 20241399, 1_700_000_000]))
    assert list(causes) == [0, 1]
    assert "could be 2024-02-01T00:00:00Z or 1970-08-23" in causes[0]
    assert times[2:].tolist() == [20241399 * 10**6, 1_700_000_000 * 10**6]
