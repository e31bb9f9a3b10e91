import pytest

BEHAVIORS = (
    "1\tU7\t11/12/2019 9:00:00 AM\tN10 N11\tN20-0 N21-1\n"
    "2\tU7\t11/12/2019 1:00:00 PM\tN10 N11\tN22-1\n"
    "3\tU8\t11/12/2019 1:00:00 PM\t\tN20-0\n"
)
NEWS = (
    'N10\tsports\tgolf\t"Fore" he said\tA round.\thttps://news.example/10\t'
    '[{"Label": "Saint Andr\\u00e9", "Type": "G"}]\t[]\n'
)


@pytest.mark.parametrize("header", ["", "impression_id\tuser_id\ttime\thistory\timpressions\n"])
def test_mind_clicks_are_the_history_and_the_positive_impressions(harness, header):
    report = harness.run_import(harness.write_file("behaviors.tsv", header + BEHAVIORS))
    assert harness.read_events("user_id", "item_id", "type", "time") == [
        ("U7", "N10", "click", None),
        ("U7", "N11", "click", None),
        ("U7", "N21", "click", 1_573_549_200),
        ("U7", "N22", "click", 1_573_563_600),
    ]
    assert report.files[0].left_out == {"shown and not clicked": 2, "history repeated": 2}


def test_mind_directory_includes_the_news(harness):
    harness.run_import(directory={"behaviors.tsv": BEHAVIORS, "news.tsv": NEWS})
    article = harness.read_items()["N10"]
    assert (article.title, article.description) == ('"Fore" he said', "A round.")
    assert article.attributes == {
        "category": ["sports"],
        "subcategory": ["golf"],
        "title_entities": ["Saint André"],
    }


@pytest.mark.parametrize(
    "template",
    [
        '{{"reviewerID":"r","asin":"{}","overall":{},"unixReviewTime":1400000000,"reviewTime":"5 13"}}\n',
        '{{"user_id":"r","asin":"v","parent_asin":"{}","rating":{},"title":"Meh","timestamp":1.4e12}}\n',
    ],
)
def test_amazon_reviews_are_dated_ratings(harness, template):
    harness.run_import(
        harness.write_file("reviews.json", template.format("a", 1.0) + template.format("b", 5.0))
    )
    assert harness.read_events("item_id", "type", "time") == [("a", "dislike", 1.4e9), ("b", "like", 1.4e9)]
    assert harness.read_items()["a"].title is None


def test_hm_articles_are_grouped_by_product_code(harness):
    harness.run_import(
        "t_dat,customer_id,article_id,price\n2020-01-01,c,0501,0.01\n",
        "article_id,product_code,prod_name,section_no,section_name,detail_desc\n0501,05,Cap,7,Hats,A cap.\n",
    )
    article = harness.read_items()["0501"]
    assert (article.title, article.group, article.attributes) == ("Cap", "05", {"section_name": ["Hats"]})
    assert harness.read_events("type", "time") == [("purchase", 1_577_836_800)]


def test_wikidata_label_is_the_title_and_entities_are_attributes(harness):
    base = "http://www.wikidata.org/entity/"
    harness.run_import(items=f"book,bookLabel,author\n{base}Q1,Tides,{base}Q8\n{base}Q1,Tides,{base}Q9\n")
    book = harness.read_items()[f"{base}Q1"]
    assert (book.title, book.attributes) == ("Tides", {"author": [f"{base}Q8", f"{base}Q9"]})


def test_kgcl_graph_file_links_item_n_to_entity_n(harness):
    report = harness.run_import(directory={"train.txt": "0 1\n1 0 1\n", "kg.txt": "0 0 2\n1 0 2\n"})
    assert harness.read_triples() == {("0", "0", "2"), ("1", "0", "2")}
    assert report.counts.linked_items == 2


def test_selfrec_third_number_is_a_weight(harness):
    harness.run_import(directory={"train.txt": "4 70 1\n4 90 2.5\n\n5 70 1\n"})
    assert harness.read_events("user_id", "item_id", "weight") == [
        ("4", "70", None),
        ("4", "90", 2.5),
        ("5", "70", None),
    ]
    assert set(harness.read_items()) == {"70", "90"}


def test_kgat_lines_of_two_items_are_not_read_as_weights(harness):
    harness.run_import(directory={"train.txt": "0 1 2\n1 0 2\n2 0 1\n"})
    assert len(harness.read_events()) == 6
