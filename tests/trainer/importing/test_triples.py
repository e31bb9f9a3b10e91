import pytest


@pytest.mark.parametrize(
    "header", ["", "head\trelation\ttail\n", "Subject\tPredicate\tObject\n", "s\tp\to\n", "from\ttype\tto\n"]
)
def test_triples_are_read_with_or_without_a_header(harness, header):
    harness.run_import(triples=header + "Dune\tauthor\tHerbert\nHerbert\tsubject\t007\n")
    assert harness.read_triples() == {("Dune", "author", "Herbert"), ("Herbert", "subject", "007")}


def test_n_triples_keep_iris_and_skip_long_literals(harness):
    lines = [
        "<http://a.example/Dune> <http://a.example/terms#author> <http://b.example/Dune> .",
        '<http://a.example/Dune> <http://a.example/year> "1965"^^<http://www.w3.org/2001/XMLSchema#gYear> .',
        f'<http://a.example/Dune> <http://a.example/abstract> "{"sand " * 200}"@en .',
    ]
    report = harness.run_import(triples=harness.write_file("graph.nt", "\n".join(lines)))
    assert harness.read_triples() == {
        ("http://a.example/Dune", "author", "http://b.example/Dune"),
        ("http://a.example/Dune", "year", "1965"),
    }
    assert report.files[0].left_out == {"free text or empty": 1}
    assert "bad.nt, line 2" in harness.expect_error(
        triples=harness.write_file("bad.nt", f"{lines[0]}\nDune by Herbert .\n")
    )


def test_report_explains_triples_that_link_no_item(harness):
    files = {"items": "sku\nDune\n", "triples": "Dune,author,Herbert\n"}
    assert "--column entity=NAME" in str(harness.run_import(**files))
    assert harness.run_import(**files, column=["entity=sku"]).counts.linked_items == 1


def test_triples_with_an_item_id_column_are_attributes(harness):
    harness.run_import(triples="item_id,relation,tail\na,genre,War\na,genre,Drama\n")
    assert set(harness.read_items()["a"].attributes["genre"]) == {"Drama", "War"}


@pytest.mark.parametrize(("separator", "tail"), [("\t", "a, b, c, d"), (" ", "x"), (",", "a b c")])
def test_separator_is_the_one_that_gives_three_cells_on_every_line(harness, separator, tail):
    triples = {("m1", "type", "War"), ("m2", "shot_in", tail), ("m3", "genre", "War")}
    harness.run_import(triples="".join(separator.join(triple) + "\n" for triple in sorted(triples)))
    assert harness.read_triples() == triples


def test_trailing_separator_does_not_make_spaces_the_separator(harness):
    harness.run_import(triples="m1\tgenre\tWar\t\nm2\tshot in\tSan Remo\t\n")
    assert harness.read_triples() == {("m1", "genre", "War"), ("m2", "shot in", "San Remo")}


def test_headerless_file_with_the_relation_last_needs_positions(harness):
    text = "".join(f"m{index} g{index} genre\n" for index in range(8))
    assert "--column relation=3" in harness.expect_error(triples=text)
    harness.run_import(triples=text, column=["head=1", "tail=2", "relation=3"])
    assert ("m0", "genre", "g0") in harness.read_triples()


def test_unknown_header_is_not_stored_as_a_triple(harness):
    text = "von,nach,art\nm1,g1,genre\nm2,g1,genre\n"
    assert "--column head=NAME" in harness.expect_error(triples=text)
    harness.run_import(triples=text, column=["head=von", "tail=nach", "relation=art"])
    assert harness.read_triples() == {("m1", "genre", "g1"), ("m2", "genre", "g1")}
