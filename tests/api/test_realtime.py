"""Real-time popularity through the API, on a running and a restarted worker."""

import time

import pytest

from kgserve.index.events import SECONDS_PER_DAY as DAY
from tests.api.harness import Api
from tests.servers import wait_until


def get_popular_scores(api):
    items = api.call("GET", "/users/newcomer/recommendations")["items"]
    return {item["item_id"]: round(item["score"], 3) for item in items if item["score"]}


def test_popularity_follows_events_returns_merges_and_erasures(fresh_settings):
    settings, year_ago = fresh_settings(), time.time() - 365 * DAY

    def build_events(item_id, user_ids, **fields):
        return [
            {"user_id": user_id, "item_id": item_id, "timestamp": year_ago, **fields} for user_id in user_ids
        ]

    buyers = [f"buyer-{n}" for n in range(20)]
    with Api(settings) as api:

        def expect_scores(expected):
            wait_until(lambda: get_popular_scores(api) == expected)

        api.call("POST", "/interactions", build_events("hit", buyers))
        expect_scores({"hit": 1})
        reloads = [{"user_id": "stuck", "item_id": "reloaded", "event_id": str(n)} for n in range(500)]
        api.call("POST", "/interactions", reloads)
        expect_scores({"hit": 1, "reloaded": 0.05})

        for event_type in ("purchase", "return"):
            api.call("POST", "/interactions", build_events("returned", buyers, type=event_type))
        api.call("POST", "/interactions", build_events("shared", ["visitor", "account"]))
        expect_scores({"hit": 1, "shared": 0.1, "reloaded": 0.05})

        api.call("POST", "/users/account/merge", {"from": "visitor"})
        api.call("DELETE", "/users/stuck")
        expect_scores({"hit": 1, "shared": 0.05})
    with Api(settings) as restarted:
        assert get_popular_scores(restarted) == pytest.approx({"hit": 1, "shared": 0.05})
