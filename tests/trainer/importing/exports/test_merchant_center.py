import pytest

COLUMNS = [
    *(
        "id",
        "title",
        "link",
        "image_link",
        "availability",
        "price",
        "sale_price",
        "sale_price_effective_date",
    ),
    *("item_group_id", "color", "pause", "expiration_date"),
]
PRODUCTS = [
    ["p1", "Pot & lid", "https://shop.example/p1", "1.jpg", "in_stock", "20.00 EUR", "15.00 EUR",
     "2020-01-01T00:00+0100/2199-01-01T00:00+0100", "pot", "Red/Black", "ads", "2199-01-01T00:00Z"],
    ["p2", "Pan", "", "", "out of stock", "9.00 EUR", "", "", "", "", "", ""],
    ["p3", "Wok", "", "", "preorder", "9.00 EUR", "5.00 EUR",
     "2020-01-01T00:00Z/2020-02-01T00:00Z", "", "", "", ""],
    ["p4", "Urn", "", "", "in_stock", "9.00 EUR", "", "", "", "", "all", ""],
]  # fmt: skip
NAMESPACE = 'xmlns:g="http://base.google.com/ns/1.0"'


def format_entries(tag, link_template):
    templates = {"title": "<title>{1}</title>", "link": link_template}
    return "".join(
        f"<{tag}>"
        + "".join(
            templates.get(column, "<g:{0}>{1}</g:{0}>").format(column, value.replace("&", "&amp;"))
            for column, value in zip(COLUMNS, product, strict=True)
        )
        + f"</{tag}>"
        for product in PRODUCTS
    )


FEEDS = {
    "feed.tsv": "".join("\t".join(row) + "\n" for row in [COLUMNS, *PRODUCTS]),
    "rss.xml": f"<rss {NAMESPACE}><channel><title>Shop</title>{format_entries('item', '<link>{1}</link>')}"
    "</channel></rss>",
    "atom.xml": f'<feed xmlns="http://www.w3.org/2005/Atom" {NAMESPACE}>'
    + format_entries("entry", '<link href="{1}"/>')
    + "</feed>",
}


@pytest.mark.parametrize("name", FEEDS)
def test_feed_forms_give_the_same_items(harness, name):
    harness.run_import(items=harness.write_file(name, FEEDS[name]))
    items = harness.read_items()
    pot = items["p1"]
    assert harness.read_available_ids() == {"p1", "p3"}
    assert (pot.title, pot.group, pot.url, pot.image) == (
        "Pot & lid",
        "pot",
        "https://shop.example/p1",
        "1.jpg",
    )
    assert (pot.attributes["color"], pot.expires_at) == (["Red", "Black"], 7_226_582_400)
    assert (pot.properties["price"], items["p3"].properties["price"]) == (15, 9)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<catalog><item><id>1</id></item></catalog>", "not a Google Merchant Center feed"),
        (FEEDS["rss.xml"][:-30], "not well-formed XML"),
    ],
)
def test_other_xml_is_refused(harness, content, message):
    assert message in harness.expect_error(items=harness.write_file("other.xml", content))
