def test_typed_headers_lose_their_types_and_arrays_are_split(harness):
    harness.run_import(
        items="isbn:ID,name,pages:int,topics:string[],note:IGNORE,:LABEL\n"
        "b1,Tides,320,Sea;Moon,x,Book;Reprint\nb2,Dunes,150,Sand,y,Book\n"
    )
    book = harness.read_items()["b1"]
    del book.attributes["pages_band"]
    assert (book.title, book.entity, book.properties) == ("Tides", "b1", {"pages": 320})
    assert book.attributes == {"topics": ["Sea", "Moon"], "labels": ["Book", "Reprint"]}


def test_relationships_reach_items_and_id_spaces_stay_apart(harness):
    report = harness.run_import(
        items=":ID(Book),title\n1,Tides\n",
        triples=[
            ":START_ID(Person),since:int,:END_ID(Book),:TYPE\n1,1999,1,WROTE\n",
            harness.write_file("BORN_IN.csv", ":START_ID(Person),:END_ID(City)\n1,1\n"),
        ],
    )
    assert harness.read_triples() == {("Person/1", "WROTE", "Book/1"), ("Person/1", "BORN_IN", "City/1")}
    assert (harness.read_items()["1"].entity, report.counts.linked_items) == ("Book/1", 1)


def test_relationships_from_users_are_interactions(harness):
    harness.run_import(":START_ID(User),:END_ID(Book),timestamp:long,:TYPE\n7,1,1700000000,LIKED\n")
    assert harness.read_events("user_id", "item_id", "type", "time") == [("7", "1", "like", 1_700_000_000)]
