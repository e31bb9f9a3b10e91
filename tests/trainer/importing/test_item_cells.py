# ruff: noqa: RUF001
"""The cells and row layouts of an items table."""

import csv
import io

import pytest


def format_column(name, cells):
    output = io.StringIO()
    csv.writer(output).writerows([("sku", name), *((f"p{index}", cell) for index, cell in enumerate(cells))])
    return output.getvalue()


@pytest.mark.parametrize(
    "cell",
    [
        "['Sea', \"Rock 'n' Roll\"]",
        "['Sea' \"Rock 'n' Roll\"]",
        '["Sea","Rock \'n\' Roll", null]',
        "('Sea', \"Rock 'n' Roll\")",
        "{Sea,\"Rock 'n' Roll\"}",
        "[Sea, Rock 'n' Roll]",
        'c("Sea", "Rock \'n\' Roll")',
        "[{'id': 1, 'name': 'Sea'}, {'id': 2, 'name': \"Rock 'n' Roll\"}]",
        "[['Sea'], [\"Rock 'n' Roll\"]]",
    ],
)
def test_list_literal_gives_its_elements(harness, cell):
    harness.run_import(items=format_column("mood", [cell, "[]"]))
    assert harness.read_attributes() == {"p0": {"mood": ["Sea", "Rock 'n' Roll"]}, "p1": {}}


@pytest.mark.parametrize("delimiter", [", ", ";", "、", "\uff0c", "\u060c "])
def test_delimited_cells_whose_parts_recur_are_lists(harness, delimiter):
    harness.run_import(items=format_column("mood", [f"Calm{delimiter}Dark", "Dark", f"Wry{delimiter}Calm"]))
    assert harness.read_attributes()["p0"] == {"mood": ["Calm", "Dark"]}


def test_names_with_a_comma_are_not_lists(harness):
    harness.run_import(items=format_column("author", ["Smith, Ann", "Smith, Bob", "Jones, Ann", "Homer"]))
    assert harness.read_attributes()["p0"] == {"author": ["Smith, Ann"]}


def test_attribute_becomes_a_list_in_a_later_file_unless_a_flag_chose_it(harness):
    text = 'sku,mood,tone\na,Calm,Calm\nb,"Calm, Dark","Calm, Dark"\n'
    harness.run_import(items="sku,mood,tone\na,Calm,Calm\n", column=["attribute=tone"])
    harness.run_import(items=text)
    assert harness.read_attributes()["b"] == {"mood": ["Calm", "Dark"], "tone": ["Calm, Dark"]}


def test_values_that_differ_in_case_or_unicode_form_are_one_entity_across_imports(harness):
    harness.run_import(items=format_column("brand", ["CAFÉ", "Café", "Cafe\u0301", "\uff43afé"]))
    harness.run_import(items="sku,brand\nnew,café\n")
    assert list(harness.read_attributes().values()) == [{"brand": ["Café"]}] * 5


def test_file_with_all_items_of_a_value_changes_its_spelling(harness):
    for brand in ("acme", "Acme"):
        harness.run_import(items=format_column("brand", [brand]))
    assert harness.read_attributes() == {"p0": {"brand": ["Acme"]}}


def test_prices_in_other_scripts_and_currencies_are_read(harness):
    cells = [
        "1500円",
        "\uff11\uff15\uff10\uff10",
        "١٬٥٠٠٫٠ ر.س",
        "R$ 1.500,00",
        "1 500 zł",
        "1500,- kr",
        "Rs. 1500",
    ]
    harness.run_import(items=format_column("price", [*cells, "1,50,000"]))
    assert [item.properties["price"] for item in harness.read_items().values()] == [1500] * 7 + [150_000]
    assert "'15万' is not a number" in harness.expect_error(items="sku,price\na,15万\n")


def test_relation_name_keeps_the_letters_of_any_script(harness):
    harness.run_import(items="sku,İlçe,श्रेणी\na,x,y\n")
    assert set(harness.read_attributes()["a"]) == {"ilçe", "श्रेणी"}


@pytest.mark.parametrize("text", ['sku,price,stock\na,9.50,"2,000"\n', "sku;price;stock\na;9,50;2.000\n"])
def test_another_column_shows_the_decimal_mark(harness, text):
    harness.run_import(items=text)
    assert harness.read_items()["a"].properties == {"price": 9.5, "stock": 2000}


def test_dates_and_remarks_are_not_learned_from(harness):
    report = harness.run_import(
        items="sku,First Seen,listed,CreationTime,Internal Notes,units_sold\n"
        "a,2 May 2023,45100,1600000000,ask Bo,45100\nb,2 May 2023,45200,1610000000,ask Bo,45200\n"
    )
    assert set(harness.read_attributes()["a"]) == {"units_sold_band"}
    assert report.files[0].columns["listed"] == "not used: dates"


def test_description_links_and_publication_interval_are_fields(harness):
    harness.run_import(
        items="sku,description,url,image,published_at,expires_at\n"
        'a,A mug,https://a.example/a,"https://a.example/1.png, https://a.example/2.png",1970-01-02,9999-12-31\n'
    )
    item = harness.read_items()["a"]
    assert (item.description, item.url, item.image) == (
        "A mug",
        "https://a.example/a",
        "https://a.example/1.png",
    )
    assert (item.published_at, item.expires_at, item.attributes) == (86_400, 253_402_214_400, {})


def test_deleted_flag_unpublishes(harness):
    harness.run_import(items="sku,is_deleted\na,1\nb,0\n")
    assert [item.available for item in harness.read_items().values()] == [False, True]


def test_rows_for_each_market_give_the_markets_that_are_in_stock(harness):
    harness.run_import(items="sku,market,price,stock\na,DE,9,5\na,FR,9,2\na,UK,7,0\nb,UK,3,0\n")
    assert [item.properties for item in harness.read_items().values()] == [
        {"market": ["DE", "FR"], "price": 9, "stock": 7},
        {"market": "UK", "price": 3, "stock": 0},
    ]


def test_markets_with_different_prices_are_refused(harness):
    message = harness.expect_error(items="sku,market,price\na,DE,9\na,UK,7\n")
    assert "Make each market's row a variant" in message


def test_long_format_is_pivoted_with_the_latest_value_and_keeps_other_properties(harness):
    harness.run_import(items="sku,colour\nb,blue\n")
    report = harness.run_import(
        items="sku,attribute,value,date\na,colour,red,2024-02-01\na,colour,green,2024-01-01\n"
        "b,in stock,no,2024-01-01\n"
    )
    assert harness.read_attributes() == {"a": {"colour": ["red"]}, "b": {"colour": ["blue"]}}
    assert not harness.read_items()["b"].available
    assert report.files[0].rows == 3
