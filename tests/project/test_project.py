import subprocess
import sys

import polars as pl
import pytest

import kgserve
from kgserve.store import registry
from kgserve.store.database import open_database
from kgserve.store.users import merge_user
from tests.api.harness import Api
from tests.deployment import GENRE_COUNT, generate_genre_events

ITEM_COUNT = 30 * GENRE_COUNT


def create_event_frame(prefix, user_count):
    rows = [(event.user_id, event.item_id) for event in generate_genre_events(prefix, user_count)]
    return pl.DataFrame(rows, ["user_id", "item_id"], orient="row")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    items = pl.DataFrame({"number": range(ITEM_COUNT)}).select(
        item_id=pl.format("i{}", "number"),
        genre=pl.format("g{}", pl.col("number") % GENRE_COUNT),
        price="number",
    )
    with kgserve.open_project(tmp_path_factory.mktemp("project")) as project:
        project.import_data(create_event_frame("", 120), items)
        assert project.train_model("paths")["promoted"]
        with open_database(project.settings) as database:
            merge_user(database, "3", "4")
        yield project


@pytest.fixture(scope="module")
def api(project):
    with Api(project.settings) as api:
        yield api


def assert_same_list(frame, response):
    assert frame["item_id"].to_list() == [item["item_id"] for item in response["items"]]
    assert frame["score"].to_list() == pytest.approx([item["score"] for item in response["items"]], abs=1e-4)
    assert set(frame["source"]) == {response["source"]}
    assert frame["rank"].to_list() == list(range(1, frame.height + 1))


@pytest.mark.parametrize(
    "options",
    [{}, {"filter": "price:..60", "exclude": "i6", "pin": "2:i5", "diversity": 0.5, "include_seen": True}],
)
def test_lists_equal_those_of_the_server(project, api, options):
    frame = project.recommend_items([7, "unknown", 4, 3.0, "0", "7"], k=5, **options)
    assert frame["user_id"].unique(maintain_order=True).to_list() == ["7", "unknown", "4", "3", "0"]
    for (user_id,), rows in frame.group_by("user_id"):
        assert_same_list(rows, api.call("GET", f"/users/{user_id}/recommendations", k=5, **options))
    for (item_id,), rows in project.get_similar_items(["i0", "i7"], k=5, **options).group_by(
        "source_item_id"
    ):
        assert_same_list(rows, api.call("GET", f"/items/{item_id}/similar", k=5, **options))


def test_default_is_every_user_and_no_ids_give_no_rows(project):
    frame = project.recommend_items(k=2)
    assert set(frame["user_id"]) == {str(number) for number in range(120)} - {"4"}
    assert (
        project.recommend_items([]).schema
        == project.recommend_items([], filter="genre:g1").schema
        == frame.schema
    )
    assert project.get_similar_items([]).is_empty()


def test_fields_are_columns(project):
    frame = project.recommend_items(1, k=3, fields="price")
    assert frame["item_id"].to_list() == [f"i{price:g}" for price in frame["price"]]


def test_next_list_reflects_a_write_of_another_process(project, api):
    first_item_id = project.recommend_items(9)["item_id"][0]
    api.call("POST", "/interactions", {"user_id": "9", "item_id": first_item_id})
    assert first_item_id not in project.recommend_items(9)["item_id"]


def test_unpromoted_version_is_published_and_can_be_queried(project):
    with open_database(project.settings) as database:
        live_name = registry.find_live_version(database)
        result = project.train_model("paths", settings={"graph": False}, promote=False)
        assert (result["promoted"], registry.find_live_version(database)) == (False, live_name)
    assert not project.recommend_items(1, version=result["version"]).equals(project.recommend_items(1))


def test_evaluation_reads_test_events_from_a_frame(project):
    top_items = project.recommend_items([1, 2], k=2)
    assert project.evaluate_model(top_items.select("user_id", "item_id"), k=2)["recall"] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda project: project.recommend_items(1, k=0), "k must be"),
        (lambda project: project.recommend_items([1, None]), "missing value"),
        (lambda project: project.recommend_items(1, filter="colour:red"), "colour"),
        (lambda project: project.recommend_items(1, filtre="genre:g1"), "filtre"),
        (lambda project: project.get_similar_items(["i1", "absent"]), "'absent'"),
        (lambda project: project.train_model(settings={"epoch": 1}), "epoch"),
        (lambda project: project.import_data(), "Give either"),
    ],
)
def test_invalid_argument_names_the_cause(project, call, message):
    with pytest.raises(kgserve.UserError, match=message):
        call(project)


def test_untrained_and_closed_projects_say_so(tmp_path):
    with kgserve.open_project(tmp_path) as project, pytest.raises(kgserve.UserError, match="train_model"):
        project.recommend_items(1)
    with pytest.raises(kgserve.UserError, match="closed"):
        project.import_data(create_event_frame("", 1))


def test_importing_the_package_loads_no_dependency():
    script = "import sys; before = set(sys.modules); import kgserve; print(*set(sys.modules) - before)"
    loaded_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded_modules if name.partition(".")[0] not in sys.stdlib_module_names] == [
        "kgserve"
    ]
