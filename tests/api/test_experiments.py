"""HTTP tests of traffic statistics and experiments, on two servers that share a database."""

import hashlib
import re
import uuid
from typing import NamedTuple

import pytest

from kgserve.store.database import open_database
from tests.api.harness import Api, get_item_ids, publish_synthetic_version
from tests.servers import wait_until

ITEMS = [f"item-{n}" for n in range(20)]


class ServerPair(NamedTuple):
    first: Api
    second: Api
    old_version: str
    live_version: str

    def start_experiment(self, *arms, **options):
        """Start an experiment on the first server, and wait until the second server applies it."""
        name = uuid.uuid4().hex
        self.first.call("POST", "/experiments", {"name": name, "arms": arms, **options})
        wait_until(lambda: get_recommendations(self.second, "probe").get("experiment") == name)
        return name


def get_recommendations(api, user_id):
    return api.call("GET", f"/users/{user_id}/recommendations")


def build_arm(name, kind=None, **fields):
    return {"name": name, "kind": kind or name, **fields}


def compute_assignment_hash(experiment, user_id):
    """Compute the assignment hash in [0, 1) as docs/experiments.md specifies it."""
    return int(hashlib.sha256(f"{experiment}\n{user_id}".encode()).hexdigest()[:16], 16) / 2**64


@pytest.fixture(scope="module")
def shared_servers(fresh_settings):
    settings = fresh_settings()
    with Api(settings) as first:
        events = [{"user_id": f"u{n}", "item_id": ITEMS[n % 20]} for n in range(200)]
        first.call("POST", "/interactions", events)
        old, live = (
            publish_synthetic_version(settings, ITEMS, {}, [ITEMS[:10], ITEMS[10:]] * 3, seed=n)
            for n in range(2)
        )
        with Api(settings) as second:
            first.wait_for(live)
            yield ServerPair(first, second, old, live)


@pytest.fixture
def servers(shared_servers):
    yield shared_servers
    for experiment in shared_servers.first.call("GET", "/experiments")["experiments"]:
        shared_servers.first.call("POST", f"/experiments/{experiment['name']}/stop")
        shared_servers.first.call("DELETE", f"/experiments/{experiment['name']}")


def test_events_are_attributed_to_serving_version(servers):
    def read_counts():
        rows = servers.second.call("GET", "/traffic")["served"]
        return {(r["version"], r["source"]): (r["lists"], r["clicked"], r["bought"]) for r in rows}

    first, cached, _ = (servers.first.call("GET", "/items/item-1/similar") for _ in range(3))
    get_recommendations(servers.first, "unknown-user")
    events = [(first, "click"), (first, "click"), (cached, "purchase"), ({"request_id": "unknown"}, "click")]
    servers.second.call(
        "POST",
        "/interactions",
        [{"user_id": "x", "item_id": "item-2", "type": t, "request_id": s["request_id"]} for s, t in events],
    )
    wait_until(lambda: read_counts().get((servers.live_version, "similar")) == (3, 2, 1))
    wait_until(lambda: (servers.live_version, "fallback") in read_counts())


def test_response_has_arm_version_and_source_of_assigned_arm(servers):
    name = servers.start_experiment(
        build_arm("live"),
        build_arm("version", version=servers.old_version),
        build_arm("popular"),
        build_arm("external"),
    )
    for n in range(40):
        expected = [
            ("live", servers.live_version, "personal", 10),
            ("version", servers.old_version, "personal", 10),
            ("popular", servers.live_version, "popular", 10),
            ("external", None, "external", 0),
        ][int(compute_assignment_hash(name, f"u{n}") * 4)]
        ranked = servers.first.call("POST", f"/users/u{n}/rank", {"item_ids": ITEMS[:10]})
        for response in (
            get_recommendations(servers.first, f"u{n}"),
            get_recommendations(servers.second, f"u{n}"),
            ranked,
        ):
            assert (
                response["arm"],
                response["model_version"],
                response["source"],
                len(get_item_ids(response)),
            ) == expected
    assert "arm" not in servers.first.call("POST", "/recommendations", {"history": ["item-1"]})

    assert servers.first.call("POST", f"/experiments/{name}/stop")["stopped_at"]
    assert "arm" not in get_recommendations(servers.first, "u1")
    wait_until(lambda: "arm" not in get_recommendations(servers.second, "u1"))


def test_experiment_polling_recovers_after_database_error(servers):
    with open_database(servers.first.settings) as database:

        def rename_table(old, new):
            with database.transaction() as connection:
                connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

        rename_table("experiments", "experiments_renamed")
        wait_until(lambda: re.search("cannot read the experiments|no such table", servers.second.log()))
        rename_table("experiments_renamed", "experiments")
    name = servers.start_experiment(build_arm("live"), build_arm("popular"))
    assert get_recommendations(servers.second, "u1")["experiment"] == name


def test_experiment_applies_only_to_configured_sources(servers):
    servers.start_experiment(build_arm("a", "external"), build_arm("b", "external"), sources=["personal"])
    assert servers.first.call("GET", "/items/item-1/similar", user_id="u1")["source"] == "similar"


def test_restart_preserves_assignments_and_flushes_buffered_lists(servers):
    name = servers.start_experiment(
        build_arm("large", "live", weight=90),
        build_arm("small", "version", version=servers.old_version, weight=10),
    )
    initial_arms = [get_recommendations(servers.second, f"u{n}")["arm"] for n in range(100)]
    servers.second.stop()
    servers.second.start()
    assert initial_arms == [get_recommendations(servers.second, f"u{n}")["arm"] for n in range(100)]
    assert initial_arms == [
        "large" if compute_assignment_hash(name, f"u{n}") < 0.9 else "small" for n in range(100)
    ]
    results = servers.second.call("GET", f"/experiments/{name}")["results"]
    assert sum(result["lists"] for result in results) == 201  # includes one list for the probe user


def test_conversion_counts_purchases_without_request_id(servers):
    name = servers.start_experiment(build_arm("external"), build_arm("live"))
    servers.second.call("DELETE", "/users/probe")
    lists = {f"{name}-{n}": get_recommendations(servers.first, f"{name}-{n}") for n in range(120)}
    control_users, treatment_users = (
        [user for user in lists if lists[user]["arm"] == kind] for kind in ("external", "live")
    )
    events = [{"user_id": user, "type": "purchase"} for user in control_users[:2] + treatment_users[1:]]
    events += [
        {"user_id": user, "type": "click", "request_id": lists[user]["request_id"]} for user in control_users
    ]
    servers.second.call("POST", "/interactions", [event | {"item_id": "item-1"} for event in events])

    control, treatment = servers.first.call("GET", f"/experiments/{name}")["results"]
    assert (control["users"], control["buyers"], control["clicked"]) == (
        len(control_users),
        2,
        len(control_users),
    )
    assert (treatment["users"], treatment["buyers"], treatment["clicked"]) == (
        len(treatment_users),
        len(treatment_users) - 1,
        0,
    )
    assert control["conversion"]["value"] == 2 / len(control_users)
    assert control["conversion"]["difference"] is None
    assert treatment["conversion"]["difference"]["verdict"] == "better"
    assert treatment["click_through"]["difference"]["verdict"] == "worse"


@pytest.mark.parametrize(
    ("arms", "status", "expected_detail"),
    [
        ([build_arm("live")], 422, "arms"),
        ([build_arm("live"), build_arm("live")], 422, "must be unique"),
        ([build_arm("live"), build_arm("version")], 422, "version is required"),
        ([build_arm("live"), build_arm("popular", weight=0)], 422, "weight"),
        ([build_arm("live"), build_arm('"}', "popular")], 422, "name"),
        ([build_arm("live"), build_arm("version", version="../absent")], 404, "'../absent'"),
    ],
)
def test_invalid_experiment_is_rejected(servers, arms, status, expected_detail):
    response = servers.first.http.post("/experiments", json={"name": "bad", "arms": arms})
    assert (response.status_code, expected_detail in response.json()["detail"]) == (status, True)
    assert servers.first.call("GET", "/experiments") == {"experiments": []}


def test_running_experiment_blocks_deletion_and_second_start(servers):
    name = servers.start_experiment(build_arm("live"), build_arm("popular"))
    second = {"name": "second", "arms": [build_arm("live"), build_arm("popular")]}
    assert servers.second.http.post("/experiments", json=second).status_code == 409
    assert servers.second.http.delete(f"/experiments/{name}").status_code == 409
