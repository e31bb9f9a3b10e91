"""Explanation fidelity: score drop after removing the top contributor versus another history item."""

import math
import random
from contextlib import closing
from typing import Any
from urllib.parse import quote

from benchmarks import load
from benchmarks.load import HttpRequest

PRINTED_EXAMPLE_COUNT = 3


def main(data: load.DataArgument, trials: int = 200) -> None:
    """Each trial takes a random user's items as a visitor's history, and a random item of its top ten."""
    rng = random.Random(0)
    with (
        load.create_deployment(data, None, None) as settings,
        load.start_kgserve(settings, cache=False) as server,
        closing(server.connect()) as connection,
    ):

        def fetch_recommendations(history: list[str], **options: object) -> Any:
            return load.send_request(
                connection, HttpRequest("POST", "/recommendations", {"history": history, **options})
            )["items"]

        def fetch_score_without(item_id: str, history: list[str], removed_item_id: str) -> float:
            """Return the score of `item_id` without `removed_item_id`, or -inf outside the top 1,000."""
            items = fetch_recommendations(
                [history_item_id for history_item_id in history if history_item_id != removed_item_id], k=1000
            )
            return float(next((item["score"] for item in items if item["item_id"] == item_id), -math.inf))

        users, outcomes = load.list_user_ids(settings), list[bool]()
        for user_id in rng.sample(users, len(users)):
            events = load.send_request(
                connection, HttpRequest("GET", f"/users/{quote(user_id, safe='')}/interactions")
            )
            history = sorted({event["item_id"] for event in events["interactions"]})
            if len(history) < 3:
                continue
            item = rng.choice(fetch_recommendations(history, explain=True))
            top_contributor = item["because"]["history"][0]
            control_item_id = rng.choice(
                [
                    history_item_id
                    for history_item_id in history
                    if history_item_id != top_contributor["item_id"]
                ]
            )
            outcomes.append(
                fetch_score_without(item["item_id"], history, top_contributor["item_id"])
                < fetch_score_without(item["item_id"], history, control_item_id)
            )
            if len(outcomes) <= PRINTED_EXAMPLE_COUNT:
                attribute_labels = [
                    f"{attribute['relation']} {attribute['entity']}"
                    for attribute in item["because"]["attributes"]
                ]
                print(
                    f"{item['title']}: because of {top_contributor['title']}; {', '.join(attribute_labels)}"
                )
            if len(outcomes) == trials:
                break
    print(f"The top contributor had the larger effect in {sum(outcomes)} of {len(outcomes)} trials.")
