"""A component that is one file and one line of registration reaches every part of the product."""

import json
import random
import subprocess
from pathlib import Path

import pytest

from kgserve.store.database import open_database
from kgserve.store.events import write_events
from kgserve.store.items import put_items
from kgserve.store.records import Event
from kgserve.store.settings import load_settings
from tests.api.harness import Api
from tests.deployment import QUICK_MODEL, build_command, build_environment

PROJECT_DIRECTORY = Path(__file__).parents[2]
INITIAL_WEIGHT = 0.1
USER_COUNT, ITEM_COUNT = 200, 600
SEED_ID, ADJACENT_ID, DISTANT_ID = (f"i{ITEM_COUNT - offset}" for offset in (5, 4, 1))


def import_component_first(command):
    """Change `python -m MODULE ...` to import the example component before it runs MODULE."""
    index = command.index("-m")
    script = (
        f"import runpy, sys; sys.path.insert(0, {str(PROJECT_DIRECTORY)!r}); "
        f"import tests.extension.adjacency; runpy.run_module({command[index + 1]!r}, run_name='__main__')"
    )
    return [*command[:index], "-c", script, *command[index + 2 :]]


class ExtendedApi(Api):
    def build_command(self):
        return import_component_first(super().build_command())


@pytest.fixture(scope="module")
def home_settings(tmp_path_factory):
    """Each user has three random pairs of adjacent items. The last items have no events."""
    settings = load_settings(home=tmp_path_factory.mktemp("home"))
    rng = random.Random(0)
    events = [
        Event(f"u{user}", f"i{first_item + offset}")
        for user in range(USER_COUNT)
        for first_item in rng.sample(range(ITEM_COUNT - 10), 3)
        for offset in (0, 1)
    ]
    with open_database(settings) as database:
        put_items(database, [(f"i{item}", {}) for item in range(ITEM_COUNT)])
        write_events(database, settings, [events])
    return settings


@pytest.fixture(scope="module")
def fitted_weight(home_settings):
    command = import_component_first(build_command("trainer", "train", *QUICK_MODEL, "--json"))
    output = subprocess.check_output(command, env=build_environment(home_settings))
    return json.loads(output)["blend"]["adjacency"]


@pytest.fixture(scope="module")
def extended_api(home_settings, fitted_weight):
    with ExtendedApi(home_settings) as api:
        yield api


def test_blend_fit_raises_weight_of_predictive_component(fitted_weight):
    assert fitted_weight > 2 * INITIAL_WEIGHT


def test_component_appears_in_score_components_and_explanation(extended_api, fitted_weight):
    body = {"history": [SEED_ID], "k": 1000, "explain": True}
    items = {item["item_id"]: item for item in extended_api.call("POST", "/recommendations", body)["items"]}
    adjacent, distant = items[ADJACENT_ID], items[DISTANT_ID]
    expected = pytest.approx(fitted_weight, abs=1e-5)
    assert (adjacent["components"]["adjacency"], distant["components"]["adjacency"]) == (expected, 0)
    assert adjacent["score"] - distant["score"] == expected
    assert adjacent["because"]["history"] == [{"item_id": SEED_ID, "title": None, "contribution": expected}]


def test_console_shows_component_with_its_description(extended_api):
    page = extended_api.http.get("/console/pages/explore", params={"visit": SEED_ID}).text
    assert "adjacency" in page
    assert "Whether the item was added just before or after an item of the history." in page


def test_server_without_component_refuses_version_and_names_component(home_settings, fitted_weight):
    with Api(home_settings) as api:
        assert api.call("GET", "/readyz")["model_version"] is None
        assert "adjacency" in api.log()
