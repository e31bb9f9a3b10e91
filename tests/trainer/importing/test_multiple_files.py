from typer.testing import CliRunner

from kgserve.trainer.cli import build_app


def test_repeated_flags_import_every_file(harness):
    files = {
        "--interactions": ["user,item\nann,a\n", "customer,sku\nbob,b\n"],
        "--items": ["sku,title\na,Mug\n", "sku,title\nb,Jug\n"],
        "--triples": ["Mug,made_of,Clay\n", "Jug,made_of,Glass\n"],
    }
    arguments = ["import", "--home", str(harness.settings.home)]
    for flag, contents in files.items():
        for index, content in enumerate(contents):
            arguments += [flag, str(harness.write_file(f"{flag[2:]}{index}.csv", content))]

    assert CliRunner().invoke(build_app(), arguments).exit_code == 0

    assert harness.read_events("user_id", "item_id") == [("ann", "a"), ("bob", "b")]
    assert {item.item_id: item.title for item in harness.read_items().values()} == {"a": "Mug", "b": "Jug"}
    assert harness.read_triples() == {("Mug", "made_of", "Clay"), ("Jug", "made_of", "Glass")}


def test_bad_row_in_last_file_stores_nothing_from_any_file(database_harness):
    interactions = ["user,item\nann,a\n", "user,item\nbob,\n"]
    assert "1events.csv, line 2" in database_harness.expect_error(interactions, "sku,title\na,Mug\n")


def test_items_files_with_different_columns_describe_one_item(harness):
    harness.run_import(items=["sku,title,brand\na,Mug,Acme\n", "sku,stock,colour\na,3,red\n"])
    item = harness.read_items()["a"]
    assert (item.title, item.properties) == ("Mug", {"stock": 3})
    assert item.attributes == {"brand": ["Acme"], "colour": ["red"]}


def test_sync_keeps_the_items_of_every_items_file(harness):
    harness.run_import(items="sku\na\nb\nc\n")
    harness.run_import(items=["sku\na\n", "sku\nb\n"], sync=True)
    assert [item.item_id for item in harness.read_items().values() if not item.available] == ["c"]
