# ruff: noqa: RUF001
from datetime import UTC, datetime

import pytest


def to_epoch(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def import_times(harness, *cells, **flags):
    harness.run_import(
        "user;item;timestamp\n" + "".join(f"{n:03};a;{cell}\n" for n, cell in enumerate(cells)), **flags
    )
    return [time for _, time in harness.read_events("user_id", "time")]


def test_timestamp_formats_give_one_time_within_a_file(harness):
    spellings = [
        *("1706711400", "1706711400000", "1706711400000000", "1706711400.0", "1.7067114e9"),
        *(
            "2024-01-31T14:30:00Z",
            "2024-01-31 14:30",
            "2024-01-31T15:30:00+01:00",
            "2024-01-31 09:30:00 -0500",
        ),
        *(
            "2024-01-31 14:30:00.000 UTC",
            "2024-01-31 20:00:00+05:30",
            "2024/1/31 2:30 PM",
            "2024-01-31 14:30:00+00",
        ),
        *(
            "31/01/2024 14:30",
            "31.01.2024 14:30:00",
            "31-01-24 14:30",
            "31 Jan 2024 14:30",
            "31-Jan-24 14:30",
        ),
        *(
            "January 31st, 2024, 2:30 p.m.",
            "Wed, 31 Jan 2024 14:30:00 GMT",
            "20240131143000",
            "20240131T143000Z",
        ),
        *("2024-01-31 15:30:00 +0100 CET", "2024-01-31 14:30:00.0 +0000 UTC m=+0.01"),
        *("Wed Jan 31 07:30:00 -0700 2024", "Wed Jan 31 14:30:00 2024", "[31/Jan/2024:14:30:00 +0000]"),
        *("Wed Jan 31 2024 15:30:00 GMT+0100 (Central European Time)", "/Date(1706711400000)/"),
        *("2024-01-31T15:30+01:00[Europe/Paris]", "31-JAN-24 02.30.00.000000 PM", "Jan 31, 2024 at 2:30 PM"),
        *(
            "2024年1月31日 14時30分",
            "2024. 1. 31. 오후 2:30",
            "٢٠٢٤-٠١-٣١ ١٤:٣٠",
            "31. Januar 2024 um 14:30 Uhr",
        ),
        *("31 de enero de 2024 14:30", "mercredi, 31 janv. 2024 14h30", "31/1/2024 8:30 PM GMT+6"),
    ]
    assert dict(zip(spellings, import_times(harness, *spellings), strict=True)) == dict.fromkeys(
        spellings, to_epoch(2024, 1, 31, 14, 30)
    )


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("20240131", to_epoch(2024, 1, 31)),
        ("45322,75", to_epoch(2024, 1, 31, 18)),
        ("1/31/2024 12:05 AM", to_epoch(2024, 1, 31, 0, 5)),
        ("2024-01-31 12:00:00.123456", to_epoch(2024, 1, 31, 12, 0, 0, 123456)),
        ("2024-01-31T12:00:00-05:00", to_epoch(2024, 1, 31, 17)),
        ("03/03/2024", to_epoch(2024, 3, 3)),
        ("", None),
        ("0000-00-00 00:00:00", None),
    ],
)
def test_single_timestamp_is_parsed(harness, cell, expected):
    assert import_times(harness, cell) == [expected]


def test_one_day_above_12_decides_the_date_order(harness):
    assert import_times(harness, "01/02/2024", "01/13/2024") == [to_epoch(2024, 1, 2), to_epoch(2024, 1, 13)]


def test_ambiguous_date_order_needs_a_flag(harness):
    message = harness.expect_error("user,item,date\na,b,02/02/2024\na,c,01/02/2024\n")
    assert "line 3, column date: '01/02/2024'" in message
    assert "--dates dmy" in message
    assert import_times(harness, "01/02/2024", dates="dmy") == [to_epoch(2024, 2, 1)]


@pytest.mark.parametrize(
    "cell", ["01/13/2024", "2024-02-30", "2024-01-01 25:00", "2024-01-01 10:00 EST", "inf", "2999-01-01"]
)
def test_invalid_time_is_a_bad_row(harness, cell):
    assert "line 4, column date" in harness.expect_error(
        f"user,item,date\na,b,13/01/2024\na,b,14/01/2024\na,c,{cell}\n"
    )


def test_local_times_follow_both_daylight_saving_transitions(harness):
    cells = (
        "2024-01-15 12:00",
        "2024-07-15 12:00",
        "2024-03-31 01:30",
        "2024-10-27 01:30",
        "2024-07-15T12:00Z",
    )
    expected = [
        to_epoch(2024, 1, 15, 12),
        to_epoch(2024, 7, 15, 11),
        to_epoch(2024, 3, 31, 1, 30),
        to_epoch(2024, 10, 27, 0, 30),
        to_epoch(2024, 7, 15, 12),
    ]
    assert import_times(harness, *cells, timezone="Europe/London") == expected


def test_date_and_time_columns_are_joined(harness):
    harness.run_import("user,item,Date,Time\na,b,2024-01-31,14:30\n")
    assert harness.read_events("time") == [(to_epoch(2024, 1, 31, 14, 30),)]


def test_two_digit_year_is_first_if_that_part_varies_least(harness):
    assert import_times(harness, "24/01/05", "24/03/17") == [to_epoch(2024, 1, 5), to_epoch(2024, 3, 17)]


def test_two_digit_year_is_last_if_that_part_varies_least(harness):
    assert import_times(harness, "05/01/24", "17/03/24") == [to_epoch(2024, 1, 5), to_epoch(2024, 3, 17)]


def test_ambiguous_two_digit_year_needs_a_flag(harness):
    assert "--dates dmy or --dates ymd" in harness.expect_error("user,item,date\na,b,24/01/05\n")
    assert import_times(harness, "24/01/05", dates="ymd") == [to_epoch(2024, 1, 5)]


def test_zone_abbreviation_needs_the_timezone_flag(harness):
    assert "--timezone" in harness.expect_error("user,item,date\na,b,2024-01-01 10:00 EST\n")
    assert import_times(harness, "2024-01-01 10:00 EST", timezone="America/New_York") == [
        to_epoch(2024, 1, 1, 15)
    ]


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("sold,delivered_at,birthday", "2024-01-31,2024-02-05,1980-03-04"),
        ("reviewDay,unixReviewTime", "Jan 31 2024,1706659200"),
        ("timestamp,borrowed,returned_at", "2024-06-01,2024-01-31,2024-02-05"),
        ("timestamp,first_purchase,catalogued", "2024-01-31,2020-01-01,2019-05-05"),
    ],
)
def test_event_time_is_chosen_among_several_time_columns(harness, header, cells):
    harness.run_import(f"user,item,{header}\nann,a,{cells}\n")
    assert harness.read_events("time") == [(to_epoch(2024, 1, 31),)]


def test_two_possible_event_times_need_a_flag(harness):
    text = "user,item,booked,travelled\nann,a,2024-01-31,2024-05-01\n"
    assert "booked or travelled could be the timestamp" in harness.expect_error(text)
    harness.run_import(text, column=["timestamp=booked"])
    assert harness.read_events("time") == [(to_epoch(2024, 1, 31),)]
