import csv
import json

import faiss
import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from kgserve.store.errors import UserError
from kgserve.store.settings import load_settings
from kgserve.trainer.cli import build_app
from tests.api.harness import Api, publish_synthetic_version
from tests.trainer.importing.harness import ImportHarness

ITEMS = ["=cmd()", "007", *(f"item-{n}" for n in range(28))]
HISTORIES = {
    user: ITEMS[n % 3 :: 3][n % 4 : n % 4 + 4] for n, user in enumerate(["@ann", "-5", *"abcdefghij"])
}


def run_export(harness, *arguments):
    environment = {"KGSERVE_DATABASE_URL": harness.settings.database_url}
    command_arguments = ["export", "--json", "--home", harness.settings.home, *arguments]
    return json.loads(
        CliRunner()
        .invoke(build_app(), list(map(str, command_arguments)), env=environment, catch_exceptions=False)
        .stdout
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    harness = ImportHarness(load_settings(home=directory / "home"), directory)
    events = [f"{user},{item},view,\n" for user, items in HISTORIES.items() for item in items]
    item_lines = [f"{item},genre-{n % 3},{n != 5}\n" for n, item in enumerate(ITEMS)]
    harness.run_import(
        "".join(["user,item,type,order\n", *events, "critic,007,dislike,\n", ",007,purchase,1\n"]),
        "".join(["sku,genre,stock\n", *item_lines]),
    )
    links = {item: [("genre", f"genre-{n % 3}")] for n, item in enumerate(ITEMS)}
    publish_synthetic_version(harness.settings, ITEMS, links, list(HISTORIES.values()))
    return harness


@pytest.fixture(scope="module")
def served_lists(shop):
    with Api(shop.settings) as api:
        return {
            user: api.call("GET", f"/users/{user}/recommendations", k=5) for user in [*HISTORIES, "critic"]
        }


@pytest.mark.parametrize(("name", "read"), [("top.parquet", pl.read_parquet), ("top.jsonl", pl.read_ndjson)])
def test_exported_lists_equal_served_lists(shop, served_lists, tmp_path, name, read):
    assert run_export(shop, "--recommendations", tmp_path / name, "--k", 5)["users"] == len(served_lists)
    rows = read(tmp_path / name)
    assert set(rows["user_id"]) == set(served_lists)
    assert served_lists["critic"]["source"] == "popular"
    for user, response in served_lists.items():
        user_rows = rows.filter(user_id=user)
        assert user_rows.select("rank", "item_id", "source").rows() == [
            (rank, item["item_id"], response["source"]) for rank, item in enumerate(response["items"], 1)
        ]
        assert user_rows["score"].to_list() == pytest.approx(
            [item["score"] for item in response["items"]], abs=1e-4
        )


def test_csv_export_escapes_ids_that_look_like_formulas(shop, tmp_path):
    run_export(shop, "--recommendations", tmp_path / "top.csv", "--k", 1000)
    with (tmp_path / "top.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {"'@ann", "-5"} <= {row["user_id"] for row in rows}
    assert {row["item_id"] for row in rows} == {"'=cmd()", *ITEMS[1:]} - {ITEMS[5]}


def test_exported_embeddings_reproduce_cf_and_attribute_components(shop, served_lists, tmp_path):
    assert run_export(shop, "--embeddings", tmp_path / "vectors")["users"] == len(HISTORIES)
    users, items = (pl.read_parquet(tmp_path / "vectors" / f"{name}.parquet") for name in ("users", "items"))
    user = users.row(by_predicate=pl.col("user_id") == "a", named=True)
    for served_item in served_lists["a"]["items"]:
        item = items.row(by_predicate=pl.col("item_id") == served_item["item_id"], named=True)
        gate = 1 / (1 + np.exp(-np.dot(user["gate"], item["attribute"])))
        terms = (
            np.dot(user["cf"], item["cf"]) + item["bias"],
            np.dot(user["attribute"], item["attribute"]) * gate,
        )
        assert terms == pytest.approx(
            (served_item["components"]["cf"], served_item["components"]["attribute"]), abs=1e-4
        )


def test_data_export_imports_into_new_home(shop, tmp_path):
    counts = run_export(shop, "--data", tmp_path / "data")
    copy = ImportHarness(load_settings(home=tmp_path / "copy"), tmp_path)
    copy.run_import(directory=tmp_path / "data")
    assert copy.read_state() == shop.read_state()
    assert (counts["events"], counts["items"]) == (len(shop.read_events()), len(ITEMS))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give one of"),
        (["--data", "."], "is not empty"),
        (["--recommendations", "top.xml"], "must end in"),
        (["--recommendations", "absent/top.csv"], "Cannot write"),
        (["--recommendations", "top.csv", "--version", "absent"], "absent"),
    ],
)
def test_invalid_arguments_write_no_file(shop, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "top.csv").write_text("yesterday")
    with pytest.raises(UserError, match=message):
        run_export(shop, *arguments)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["yesterday"]


def test_cuda_export_without_a_gpu_is_refused(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 0)
    with pytest.raises(UserError, match="needs a GPU and faiss-gpu"):
        run_export(shop, "--recommendations", tmp_path / "top.csv", "--device=cuda")
