import pytest

RATINGS = "21\t70\t4\t881250949\n22\t1\t2\t891717742\n23\t70\t5\t878887116\n"
POSITIONS = ["user_id=1", "item_id=2", "rating=3", "timestamp=4"]


def test_headerless_file_is_refused_with_the_flags_that_read_it(harness):
    message = harness.expect_error(RATINGS)
    assert "has no header" in message
    assert "--no-header --column user_id=N --column item_id=N" in message


@pytest.mark.parametrize("no_header", [True, False])
def test_columns_by_position_keep_the_first_row(harness, no_header):
    harness.run_import(RATINGS, column=POSITIONS, no_header=no_header)
    assert harness.read_events("user_id", "item_id", "type", "time") == [
        ("21", "70", "like", 881250949),
        ("22", "1", "dislike", 891717742),
        ("23", "70", "like", 878887116),
    ]


def test_values_of_the_first_row_are_not_accepted_as_column_names(harness):
    assert "has no header" in harness.expect_error(RATINGS, column=["user_id=21", "item_id=70"])


def test_first_row_of_words_is_data_only_with_no_header(harness):
    text = "ann,mug,viewed\nbob,jug,order\n"
    assert "--no-header" in harness.expect_error(text)
    assert "--no-header" in harness.expect_error(text, column=["user_id=1", "item_id=2"])
    harness.run_import(text, column=["user_id=1", "item_id=2", "type=3"], no_header=True)
    assert harness.read_events("user_id", "type") == [("ann", "view"), ("bob", "purchase")]


def test_default_column_names_of_pandas_are_a_header(harness):
    harness.run_import(",0,1\n0,ann,mug\n1,bob,jug\n", column=["user_id=0", "item_id=1"])
    assert harness.read_events("user_id", "item_id") == [("ann", "mug"), ("bob", "jug")]


def test_header_in_another_script_is_found_below_a_title(harness):
    harness.run_import("注文\n\n顧客,商品\nann,mug\n", column=["user_id=顧客", "item_id=商品"])
    assert harness.read_events("user_id", "item_id") == [("ann", "mug")]
