import pytest

from kgserve.store.database import open_database
from kgserve.store.snapshot import read_snapshot

BASE = "http://books.example/resource"
KGAT = {
    "train.txt": "0 0 1\n\n1 1 \n2\n",
    "test.txt": "not even numbers",
    "kg_final.txt": "0 0 3\n1 0 4\n5 1 2\n",
    "item_list.txt": f"org_id remap_id name\n9 0 {BASE}/Snow_Crash\n8 1 {BASE}/Caf%C3%A9\nB007 2 m.02\n",
    "entity_list.txt": f"org_id remap_id\n{BASE}/Snow_Crash 0\n{BASE}/A_Writer 3\n"
    "http://else.example/A_Writer 4\n1 5\n",
    "relation_list.txt": "org_id remap_id\nhttp://books.example/terms/author 0\n",
}


def test_kgat_numbers_are_ids_and_lists_give_distinct_names(database_harness):
    database_harness.run_import(directory=KGAT)
    assert database_harness.read_events("user_id", "item_id") == [("0", "0"), ("0", "1"), ("1", "1")]
    assert [(item.title, item.entity) for item in database_harness.read_items().values()] == [
        ("Snow Crash", "Snow Crash"),
        ("Café", "1"),
        ("B007", "2"),
    ]
    assert database_harness.read_triples() == {
        ("Snow Crash", "author", "A Writer (#3)"),
        ("1", "author", "A Writer (#4)"),
        ("1 (#5)", "1", "2"),
    }
    with open_database(database_harness.settings) as database:
        assert len(read_snapshot(database).links) == 3


def test_kgat_without_item_list_has_every_number_up_to_the_highest(harness):
    harness.run_import(directory={"train.txt": "0 3\n"})
    assert sorted(harness.read_items()) == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("train.txt", "0 1\n\n1 x 2\n", "train.txt, line 3, column 2: 'x'"),
        ("train.txt", "0 1\n1 -1\n", "train.txt, line 2, column 2: '-1'"),
        ("train.txt", "0 1\n1 3\n", "train.txt, line 2: there is no item 3"),
        ("train.txt", "", "has no events"),
        ("kg_final.txt", "0 0 3\n1 0\n", "kg_final.txt, line 2 must be three numbers"),
        ("entity_list.txt", "org_id remap_id\nnameless\n", "entity_list.txt, line 2"),
    ],
)
def test_malformed_kgat_file_error_names_its_line(harness, name, content, message):
    assert message in harness.expect_error(directory=KGAT | {name: content})


def test_recbole_columns_are_matched_by_name_and_unused_links_are_counted(database_harness):
    report = database_harness.run_import(
        directory={
            "x.inter": "rating:float\titem_id:token\tuser_id:token\n5\ta\tann\n1\te\tann\n",
            "x.item": "class:token_seq\titem_id:token\ttitle:token_seq\n"
            'Drama War\ta\t"A" film\n\tb\tB\n\tc\tC\n\td\tD\n',
            "x.kg": "tail_id:token\trelation_id:token\thead_id:token\nm.9\tactor\tm.1\n",
            "x.link": "item_id:token\tentity_id:token\na\tm.1\nb\tm.1\nc\tm.absent\nabsent\tm.9\n",
        }
    )
    items = database_harness.read_items()
    assert set(items) == set("abcde")
    assert (items["a"].title, items["a"].attributes) == ('"A" film', {"class": ["Drama", "War"]})
    assert database_harness.read_triples() == {("m.1", "actor", "m.9")}
    assert report.files[-1].left_out == {"link to an absent item": 1}
    assert (report.counts.absent_entities, report.counts.shared_entities) == (1, 1)


MOVIES = "1,Amélie,Comedy|Romance\n2,Untold,(no genres listed)\n"
RATINGS = "7,1,4.5,964982703\n7,2,2,964982704\n"
TAGS = "7,1,Paris,1\n8,2,paris,1\n8,2,odd,1\n"


@pytest.mark.parametrize(
    "files",
    [
        {
            "movies.csv": "movieId,title,genres\n" + MOVIES,
            "ratings.csv": "userId,movieId,rating,timestamp\n" + RATINGS,
            "tags.csv": "userId,movieId,tag,timestamp\n" + TAGS,
        },
        {
            "movies.dat": MOVIES.replace(",", "::").encode("latin-1"),
            "ratings.dat": RATINGS.replace(",", "::"),
            "tags.dat": TAGS.replace(",", "::"),
            "users.dat": "",
        },
    ],
)
def test_movielens_csv_and_dat_directories_are_read(harness, files):
    harness.run_import(directory=files)
    assert harness.read_events("item_id", "type", "time") == [
        ("1", "like", 964982703),
        ("2", "dislike", 964982704),
    ]
    assert [(item.title, item.attributes) for item in harness.read_items().values()] == [
        ("Amélie", {"genres": ["Comedy", "Romance"], "tag": ["paris"]}),
        ("Untold", {"tag": ["paris"]}),
    ]


def test_unknown_directory_error_names_the_flags(harness):
    assert "--interactions" in harness.expect_error(directory={"orders.csv": "user,item\n"})


def test_recbole_token_sequence_in_a_graph_file_gives_one_triple_for_each_token(harness):
    files = {
        "x.inter": "user_id:token\titem_id:token\nann\ta\n",
        "x.kg": "head_id:token\trelation_id:token\ttail_id:token_seq\nm\tmood\tcalm dark\n",
    }
    harness.run_import(directory=files)
    assert harness.read_triples() == {("m", "mood", "calm"), ("m", "mood", "dark")}


def test_report_names_the_unread_data_files_of_a_directory(harness):
    files = {"ratings.csv": "user,item,rating\nann,a,5\n", "games.csv": "sku\na\n", "README.txt": "About"}
    report = harness.run_import(directory=files)
    assert report.as_json()["unread_files"] == [str(harness.directory / "set" / "games.csv")]
    assert "--items" in str(report)
