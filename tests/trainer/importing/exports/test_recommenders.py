"""The exports of other recommendation services: Gorse, Metarank and Amazon Personalize."""

import json

import pytest

GORSE_ITEMS = {
    "items.jsonl": (
        '{"ItemId":"1","IsHidden":false,"Categories":["a","b"],"Timestamp":"2024-01-01T00:00:00Z",'
        '"Labels":{"genre":["noir"],"embedding":[0.5,0.25]},"Comment":"Rain"}\n'
        '{"ItemId":"2","IsHidden":true,"Categories":null,"Timestamp":"0001-01-01T00:00:00Z","Labels":null}\n'
    ),
    "items.csv": (
        "item_id,is_hidden,categories,time_stamp,labels,description\n"
        '1,false,a|b,2024-01-01 00:00:00 +0000 UTC,"{""genre"":[""noir""],""embedding"":[0.5,0.25]}",Rain\n'
        "2,true,,0001-01-01 00:00:00 +0000 UTC,null,\n"
    ),
}


@pytest.mark.parametrize("name", GORSE_ITEMS)
def test_gorse_items_keep_hidden_flag_labels_and_time(harness, name):
    harness.run_import(items=harness.write_file(name, GORSE_ITEMS[name]))
    item = harness.read_items()["1"]
    assert harness.read_available_ids() == {"1"}
    assert item.attributes == {"categories": ["a", "b"], "labels_genre": ["noir"]}
    assert (item.description, item.published_at) == ("Rain", 1_704_067_200)


def test_gorse_feedback_types_and_zero_time(harness):
    harness.run_import(
        "feedback_type,user_id,item_id,time_stamp\n"
        "read,u,1,0001-01-01 00:00:00 +0000 UTC\nstar,u,2,2024-01-01 00:00:00 +0000 UTC\n"
    )
    assert harness.read_events("item_id", "type", "time") == [
        ("1", "view", None),
        ("2", "like", 1_704_067_200),
    ]


def test_metarank_log_gives_both_items_and_interactions(harness):
    def create_fields(**values):
        return [{"name": name, "value": value} for name, value in values.items()]

    records = [
        {"event": "item", "item": "x", "fields": create_fields(title="Old", tags=["a", "b"], price=3)},
        {"event": "user", "user": "u", "fields": create_fields(age=30)},
        {"event": "item", "item": "x", "fields": create_fields(title="New")},
        {"event": "ranking", "user": "u", "items": [{"id": "x"}], "fields": create_fields(query="q")},
        {"event": "interaction", "session": "s", "type": "click", "item": "x"},
    ]
    lines = [
        json.dumps(record | {"id": f"e{n}", "timestamp": "1704067200000"}) for n, record in enumerate(records)
    ]
    path = harness.write_file("log.jsonl", "\n".join(lines))
    report = harness.run_import(path, path)
    [item] = harness.read_items().values()
    assert (item.title, item.properties, set(item.attributes)) == (
        "New",
        {"price": 3},
        {"tags", "price_band"},
    )
    assert harness.read_events("user_id", "item_id", "type") == [("s", "x", "click")]
    assert report.files[1].left_out == {"item record": 2, "user record": 1, "ranking record": 1}


def test_personalize_watch_is_a_view_and_creation_time_is_not_learned(harness):
    harness.run_import(
        "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,IMPRESSION\n5,m,1700000000,Watch,m|n\n",
        'ITEM_ID,GENRES,CREATION_TIMESTAMP\nm,"Arts, Crafts|News",1500000000\nn,News,1500000001\n',
    )
    assert harness.read_events("item_id", "type") == [("m", "view")]
    assert harness.read_items()["m"].attributes == {"genres": ["Arts, Crafts", "News"]}


def test_configured_event_type_overrides_the_format(harness):
    weights = harness.settings.event_weights | {"watch": 3}
    harness.settings = harness.settings.model_copy(update={"event_weights": weights})
    harness.run_import("USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE\n5,m,1700000000,Watch\n")
    assert harness.read_events("type") == [("watch",)]
