"""The totals of events by time and type stay equal to a count of the stored events."""

import random
from collections import Counter

from sqlalchemy import func, select

from kgserve.store.database import get_current_time
from kgserve.store.erasure import erase_user
from kgserve.store.online import event_counts as event_counts_module
from kgserve.store.online.event_counts import count_new_events, read_event_counts
from kgserve.store.online.served import DAY, HOUR
from kgserve.store.ratings import RatingRule, save_rating_rule
from kgserve.store.records import Event
from kgserve.store.tables import event_counts, event_types, events
from kgserve.store.users import merge_user


def test_totals_follow_corrections_merges_erasures_and_new_thresholds(database, post_events, monkeypatch):
    monkeypatch.setattr(event_counts_module, "MAX_UNCOUNTED_SEQUENCES", 0)
    monkeypatch.setattr(event_counts_module, "BATCH_SEQUENCES", 40)
    rng, current_time = random.Random(0), get_current_time()
    timestamps = [current_time // 10**6 - hours * 3600 for hours in (0, 1, 30, 700, 2000, 2001, 90_000)]

    def post_ratings(user_id):
        # Few distinct items and times, so that most batches correct earlier events.
        post_events(
            *(
                Event(user_id, rng.choice("ab"), "rating", rng.randint(1, 5), rng.choice(timestamps))
                for _ in range(8)
            )
        )

    def merge_new_visitor(user_id):
        post_ratings(visitor_id := f"visitor-{rng.random()}")
        count_new_events(database)
        merge_user(database, user_id, visitor_id)

    def change_threshold(_):
        with database.write() as writer:
            save_rating_rule(writer, RatingRule(0, 5, rng.randint(2, 5)))

    operations = [post_ratings, post_ratings, merge_new_visitor, change_threshold]
    operations += [lambda _: count_new_events(database), lambda user_id: erase_user(database, user_id)]
    for step in range(60):
        rng.choice(operations)(f"user-{step // 10}-{rng.randrange(2)}")
        with database.connect() as connection:
            rows = connection.execute(
                select(events.c.time, event_types.c.name).where(events.c.type == event_types.c.key)
            ).all()
        for since, bucket_size in (None, DAY), (current_time - 30 * DAY, HOUR):
            actual = Counter()
            for start, event_type, count in read_event_counts(database, since):
                actual[start // bucket_size, event_type] += count
            assert actual == Counter(
                (time // bucket_size, name) for time, name in rows if time >= (since or 0)
            )
    with database.connect() as connection:
        assert connection.scalar(select(func.sum(event_counts.c.events))) > 20
