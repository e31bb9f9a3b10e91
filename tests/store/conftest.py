import pytest

from kgserve.store.events import write_events


@pytest.fixture
def post_events(database, settings):
    """Write the given events as one request, and return (accepted, duplicates)."""
    return lambda *events: write_events(database, settings, [events])[0]
