import pytest

from kgserve.pages.charts import build_axis, build_stack_axis, stack_segments
from kgserve.pages.templating import format_compact, format_duration, format_number


@pytest.mark.parametrize(
    ("values", "options", "ticks"),
    [
        ([3, 870], {}, [0, 500, 1000]),
        ([0.412, 0.468], {"from_zero": False}, [0.4, 0.42, 0.44, 0.46, 0.48]),
        ([-3, 4], {}, [-4, -2, 0, 2, 4]),
        ([1], {"min_step": 1}, [0, 1]),
        ([2, 2], {"from_zero": False}, [2, 2.5]),
        ([], {}, [0, 0.5]),
    ],
)
def test_axis_ticks_are_round_and_cover_values(values, options, ticks):
    assert build_axis(values, **options).ticks == pytest.approx(ticks)


def test_negative_segment_is_stacked_below_zero():
    scale = build_stack_axis([[1, -2, 3], [8, 0, 0]])
    assert stack_segments([1, -2, 3], scale) == [(20, 10, 0), (0, 20, 1), (30, 30, 2)]


def test_formatters_apply_separators_suffixes_and_units():
    assert [format_number(1234567), format_number(-0.001, 2), format_number(0.5, 1, "+")] == [
        "1,234,567",
        "0.00",
        "+0.5",
    ]
    assert [format_compact(2500), format_compact(0.25, 2)] == ["2.5k", "0.25"]
    assert [format_duration(0.2), format_duration(119), format_duration(3 * 86_400)] == [
        "1 second",
        "119 seconds",
        "3 days",
    ]
