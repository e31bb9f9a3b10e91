from collections import Counter

import pytest

from kgserve.store.database import open_database
from kgserve.store.events import write_events
from kgserve.store.records import Event

FIVE_STARS = [1, 2, 3, 4, 5] * 20


def format_ratings(ratings, user_id="ann"):
    return "user,item,rating\n" + "".join(
        f"{user_id},{index},{rating}\n" for index, rating in enumerate(ratings)
    )


def count_types(harness):
    return Counter(event_type for (event_type,) in harness.read_events("type"))


@pytest.mark.parametrize(
    ("ratings", "like_count"),
    [
        ([1, 2, 3, 5], 2),
        ([0.5, 2.5, 3.5], 1),
        ([2, 5, 6, 9], 2),
        ([0, 1], 1),
        ([-1, 1], 1),
        ([-1, 1, 1, 1, 1, 1], 5),
        ([-3, -2, 0, 2, 4], 3),
        ([4, 5], 2),
        ([59, 80], 1),
    ],
)
def test_ratings_on_any_scale_become_likes_and_dislikes(harness, ratings, like_count):
    report = harness.run_import(format_ratings(ratings))
    expected_types = ["dislike"] * (len(ratings) - like_count) + ["like"] * like_count
    assert [event_type for _, event_type in harness.read_events("value", "type")] == expected_types
    assert "--rating-threshold" in str(report)


def test_later_file_of_low_ratings_keeps_the_earlier_threshold(harness):
    harness.run_import(format_ratings([9, 6]), rating_threshold=7)
    harness.run_import(format_ratings([5, 1], "bob"))
    assert count_types(harness) == {"like": 1, "dislike": 3}


@pytest.mark.parametrize("outlier", [55, -1])
def test_one_rating_outside_the_scale_is_a_bad_row_in_a_first_and_a_later_import(database_harness, outlier):
    text = format_ratings([*FIVE_STARS, outlier])
    for _ in range(2):
        message = database_harness.expect_error(text)
        assert f"line 102, column rating: '{outlier}' is outside the rating scale of 0 to 5" in message
        database_harness.run_import(text, skip_bad_rows=True)
        assert count_types(database_harness) == {"like": 60, "dislike": 40}
    assert "outside the rating scale" in database_harness.expect_error(format_ratings([outlier], "bob"))


def test_several_ratings_beyond_the_earlier_scale_start_a_new_one_for_their_file_only(harness):
    harness.run_import(format_ratings([2, 4]))
    harness.run_import(format_ratings([4, 8, 9], "bob"))
    assert harness.read_events("user_id", "value", "type")[1:3] == [("ann", 4, "like"), ("bob", 4, "dislike")]


def test_counts_in_a_rating_column_are_ratings_if_a_threshold_is_given(harness):
    text = format_ratings([3, 870, 2400])
    harness.run_import(text, rating_threshold=10)
    assert count_types(harness) == {"like": 2, "dislike": 1}


def test_new_threshold_reclassifies_imported_and_posted_ratings(database_harness):
    settings, text = database_harness.settings, format_ratings(FIVE_STARS)
    database_harness.run_import(text, rating_threshold=60)
    with open_database(settings) as database:
        write_events(database, settings, [[Event("bob", "a", "rating", 5)]])
    assert count_types(database_harness) == {"dislike": 101}
    counts = database_harness.run_import(text, rating_threshold=3).counts
    assert (counts.events_stored, counts.events_corrected, counts.events_repeated) == (0, 60, 40)
    assert count_types(database_harness) == {"like": 61, "dislike": 40}


@pytest.mark.parametrize(
    ("column", "cell"), [("remark", "none"), ("event_id", "e1"), ("timestamp", "1700000000")]
)
def test_latest_rating_holds_across_nightly_imports(database_harness, column, cell):
    for rating, expected_type in (5, "like"), (1, "dislike"), (5, "like"):
        database_harness.run_import(f"user,item,rating,{column}\nann,a,{rating},{cell}\n")
        assert database_harness.read_events("type", "value") == [(expected_type, rating)]


def test_file_with_a_rating_and_its_correction_changes_nothing_when_imported_again(harness):
    text = "user,item,rating\nann,a,5\nann,a,1\n"
    harness.run_import(text)
    assert harness.run_import(text).counts.events_repeated == 2
    assert harness.read_events("type") == [("dislike",)]
