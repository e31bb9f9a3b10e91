"""A stateful property test: the store against an in-memory reference model, through random operations."""

import itertools
from collections import Counter
from typing import NamedTuple

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from kgserve.store.bulk import export
from kgserve.store.database import open_database
from kgserve.store.erasure import erase_user
from kgserve.store.errors import ConflictError
from kgserve.store.events import write_events
from kgserve.store.records import Event
from kgserve.store.settings import load_settings
from kgserve.store.stats import read_stats
from kgserve.store.users import merge_user
from kgserve.trainer.importing.dump import write_dump
from tests.trainer.importing.harness import ImportHarness


def create_event(*fields, **named_fields):
    """Given a NamedTuple class, `st.builds` would also generate the fields that have defaults."""
    return Event(*fields, **named_fields)


START = 1_700_000_000
USER_IDS = st.sampled_from(["ann", "bob", "visitor"])
ITEM_IDS = st.sampled_from("ab")
RATINGS = st.sampled_from([1, 4, 5])
TIMESTAMPS = st.sampled_from([START, START + 1, None])
EVENTS = st.one_of(
    st.builds(create_event, USER_IDS, ITEM_IDS, st.just("view"), timestamp=TIMESTAMPS),
    st.builds(create_event, USER_IDS, ITEM_IDS, st.just("rating"), RATINGS, TIMESTAMPS),
    st.builds(
        create_event, USER_IDS, ITEM_IDS, st.just("rating"), RATINGS, st.just(START + 2), st.just("e1")
    ),
    st.builds(
        create_event,
        USER_IDS | st.none(),
        ITEM_IDS,
        st.just("purchase"),
        st.sampled_from([2, 12, -1]),
        st.just(START),
        order_id=st.sampled_from(["o1", "o2"]),
    ),
)
BATCHES = st.lists(EVENTS, min_size=2, max_size=10)


class Key(NamedTuple):
    user_id: str | None
    item_id: str
    kind: str  # view, rating, purchase or return
    timestamp: int | None
    event_id: str | None
    order_id: str | None


class ReferenceModel:
    """Each event under its natural key, with the number of the batch that last changed its value."""

    def __init__(self):
        self.values = {}  # Key -> (batch number, value)
        self.imported_views = Counter()  # undated, by (user_id, item_id)
        self.posted_views = Counter()  # undated, by (user_id, item_id)
        self.is_merged = False
        self.erased_users = set()
        self.erased_lines = set()
        self.batch_number = 0

    def get_account(self, user_id):
        return "ann" if self.is_merged and user_id == "visitor" else user_id

    def apply_batch(self, events, *, is_posted):
        self.batch_number += 1
        values, undated_views = {}, Counter()
        for event in events:
            user_id = self.get_account(event.user_id)
            kind = "return" if event.value == -1 else event.type
            key = Key(user_id, event.item_id, kind, event.timestamp, event.event_id, event.order_id)
            if is_posted and event.timestamp is None:
                self.posted_views[key[:2]] += 1
            elif event.user_id in self.erased_users:
                self.values.pop(key._replace(user_id=None), None)
            elif user_id is None and (key.order_id, key.item_id) in self.erased_lines:
                continue
            elif kind == "view" and event.timestamp is None:
                undated_views[key[:2]] += 1
            elif kind == "rating":
                values[key] = event.value
            else:
                values.setdefault(key, event.value)
        self.imported_views |= undated_views
        for key, value in values.items():
            if key not in self.values or self.values[key][1] != value:
                self.values[key] = self.batch_number, value
        for key in [key for key in self.values if key.user_id and key.order_id]:
            self.values.pop(key._replace(user_id=None), None)

    def apply_import(self, batches):
        for batch in batches:
            self.apply_batch(batch, is_posted=False)
        # An erased customer's line removes the guest's copy, wherever in the import that is.
        erased_events = [event for event in itertools.chain(*batches) if event.user_id in self.erased_users]
        self.apply_batch(erased_events, is_posted=False)

    def merge_visitor(self):
        self.is_merged = True
        by_age = sorted(self.values.items(), key=lambda entry: entry[1][0])
        self.values = {key._replace(user_id=self.get_account(key.user_id)): entry for key, entry in by_age}
        for views, item_id in itertools.product((self.imported_views, self.posted_views), "ab"):
            views["ann", item_id] += views.pop(("visitor", item_id), 0)

    def erase_user(self, user_id):
        self.erased_users |= {"ann", "visitor"} if self.is_merged and user_id == "ann" else {user_id}
        self.is_merged &= user_id != "ann"
        self.erased_lines |= {(key.order_id, key.item_id) for key in self.values if key.user_id == user_id}
        self.values = {key: entry for key, entry in self.values.items() if key.user_id != user_id}
        for views, item_id in itertools.product((self.imported_views, self.posted_views), "ab"):
            del views[user_id, item_id]

    def count_events(self):
        """A multiset of (user_id, item_id, type, value, timestamp, event_id, order_id)."""
        events = Counter()
        for key, (_, value) in self.values.items():
            event_type = key.kind if key.kind != "rating" else "dislike" if value < 3 else "like"
            events[*key[:2], event_type, value, *key[3:]] += 1
        for timestamp, views in (None, self.imported_views), ("arrival", self.posted_views):
            events += Counter({(*pair, "view", None, timestamp, None, None): n for pair, n in views.items()})
        return events


def format_csv(events):
    rows = (",".join("" if cell is None else str(cell) for cell in event[:7]) for event in events)
    return "\n".join(["user_id,item_id,event_type,value,timestamp,event_id,order_id", *rows, ""])


class EventStoreMachine(RuleBasedStateMachine):
    def __init__(self, create_harness):
        super().__init__()
        self.create_harness = create_harness
        self.model = ReferenceModel()
        self.earlier_batches = []
        self.open_empty_database()

    def open_empty_database(self):
        self.harness = self.create_harness()
        self.database = open_database(self.harness.settings)

    def teardown(self):
        self.database.close()

    def import_batches(self, batches):
        # An import does not order one user's rows against another's, which a later merge would depend on.
        if not self.model.is_merged and any(
            event.user_id == "visitor" for event in itertools.chain(*batches)
        ):
            batches = [
                [e._replace(user_id="bob") if e.user_id == "ann" else e for e in batch] for batch in batches
            ]
        counts = self.harness.run_import(list(map(format_csv, batches)), rating_threshold=3).counts
        assert counts.events_read == sum(map(len, batches))
        assert counts.events_repeated >= 0
        self.model.apply_import(batches)

    @rule(events=BATCHES)
    def post_events(self, events):
        self.earlier_batches.append(events)
        for event in events:
            if event.timestamp is not None or event.type == "view":
                write_events(self.database, self.harness.settings, [[event]])
                self.model.apply_batch([event], is_posted=True)

    @rule(batches=st.lists(BATCHES, min_size=1, max_size=2))
    def import_files(self, batches):
        self.earlier_batches += batches
        self.import_batches(batches)

    @precondition(lambda self: self.earlier_batches)
    @rule(data=st.data(), new_events=st.lists(EVENTS, max_size=3))
    def import_overlapping_file(self, data, new_events):
        self.import_batches([data.draw(st.sampled_from(self.earlier_batches)) + new_events])

    @precondition(lambda self: self.earlier_batches and not self.model.is_merged)
    @rule()
    def merge_visitor(self):
        merge_user(self.database, "ann", "visitor")
        self.model.merge_visitor()

    @precondition(lambda self: len(self.earlier_batches) > len(self.model.erased_users) + 1)
    @rule(user_id=USER_IDS)
    def erase_user(self, user_id):
        if self.model.get_account(user_id) != user_id:
            with pytest.raises(ConflictError):
                erase_user(self.database, user_id)
            return
        initial_count = self.model.count_events().total()
        self.model.erase_user(user_id)
        assert erase_user(self.database, user_id) == initial_count - self.model.count_events().total()

    @precondition(lambda self: self.earlier_batches and not (self.harness.directory / "restored").exists())
    @rule()
    def export_and_restore(self):
        (export_directory := self.harness.directory / "export").mkdir()
        write_dump(self.database, export_directory)
        self.database.close()
        self.open_empty_database()
        self.harness.run_import(directory=export_directory)
        self.harness.write_file("restored", "")

    @invariant()
    def check_events_match_model(self):
        with self.database.read() as connection:
            rows = [row for frame in export.read_events(connection) for row in frame.rows()]
        events = Counter(
            (*row[:4], "arrival" if (row[4] or 0) > START + 2 else row[4], *row[5:7]) for row in rows
        )
        expected_events = self.model.count_events()
        assert events == expected_events
        stats = read_stats(self.database)
        guest_orders = {event[-1] for event in expected_events if event[0] is None}
        assert (stats.interactions, stats.guests) == (expected_events.total(), len(guest_orders))


@pytest.mark.parametrize("backend", ["sqlite", "postgresql"])
def test_store_agrees_with_reference_model(backend, request, tmp_path_factory):
    def create_harness():
        directory = tmp_path_factory.mktemp("model")
        url = (
            request.getfixturevalue("postgres_server").create_database() if backend == "postgresql" else None
        )
        return ImportHarness(load_settings(home=directory / "home", database_url=url), directory)

    run_state_machine_as_test(
        lambda: EventStoreMachine(create_harness),
        settings=hypothesis.settings(
            max_examples=12,
            stateful_step_count=15,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
        ),
    )
