"""Trainer failures. During each, the live version keeps serving and the cause is reported."""

import random
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager

from kgserve.store import registry
from kgserve.store.database import open_database
from kgserve.store.model_store import ModelStore
from tests.api.harness import Api, publish_synthetic_version
from tests.deployment import (
    QUICK_MODEL,
    build_environment,
    generate_genre_events,
    populate_store,
    run_json,
    run_program,
    store_events,
)
from tests.faults.harness import FULL, Traffic
from tests.servers import wait_until

NEURAL_MODEL = ("--set", "epochs=6", "--set", "width=32")
MODEL = NEURAL_MODEL if FULL else QUICK_MODEL
# Each is the start of a stage's name, or a step of publishing.
STAGES = ["Reading", "Training", "Building paths", "Fitting", "Validating", "Refitting", "Building the index"]
STEPS = ["copying", "registering", "promoting"]

KILLED_TRAINER = """
import os, shutil, sys
from kgserve.store import registry
from kgserve.trainer import cli
from kgserve.trainer.commands import train

def kill_process(*_, **__):
    os.kill(os.getpid(), 9)

kill_point = sys.argv.pop(1)
steps = {"copying": (shutil, "copyfile"), "registering": (registry, "insert")}
steps["promoting"] = (registry, "promote")
if kill_point in steps:
    setattr(*steps[kill_point], kill_process)
train.print_status = lambda stage: stage.startswith(kill_point) and kill_process()
cli.main()
"""


@contextmanager
def assert_live_version_serves(cluster):
    live = cluster.get_live_version()
    with Traffic(cluster, pause=0.3) as traffic:
        yield live
    assert (set(traffic.statuses), traffic.versions, cluster.get_live_version()) == ({200}, {live}, live)


def test_killed_trainer_keeps_live_version_and_next_run_succeeds(cluster):
    kill_points = [*STAGES, *STEPS] if FULL else ["copying"]
    with assert_live_version_serves(cluster):
        for kill_point in kill_points:
            script = [sys.executable, "-c", KILLED_TRAINER, kill_point, "train", "--force", *MODEL]
            killed = subprocess.run(script, env=build_environment(cluster.settings), capture_output=True)
            assert killed.returncode == -signal.SIGKILL, (kill_point, killed.stderr)
            last = run_json(cluster.settings, "trainer", "models", "list")["runs"][0]
            assert (last["status"], "killed" in last["message"]) == ("failed", True)
    cluster.wait_for(run_json(cluster.settings, "trainer", "train", "--force", *MODEL)["version"])
    run_json(cluster.settings, "trainer", "models", "prune")
    assert not list((cluster.settings.home / "models").glob(".*"))


def test_full_disk_fails_run_with_one_message(cluster):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    with assert_live_version_serves(cluster):
        result = run_program(
            cluster.settings, "trainer", "train", "--force", *MODEL, preexec_fn=limit_file_size
        )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert "free disk space" in result.stderr
    if cluster.settings.database_url:  # an embedded database is on the same disk
        assert 'status="failed"' in cluster.apis[0].http.get("/metrics").text


def test_corrupt_version_is_rejected_by_command_and_servers(cluster):
    settings, (a, _) = cluster.settings, cluster.apis
    version = publish_synthetic_version(settings, ["i0", "i1"], {}, [["i0", "i1"]], promote=False)
    largest = max(ModelStore(settings).fetch(version).iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-8])
    with assert_live_version_serves(cluster) as live, open_database(settings) as database:
        result = run_program(settings, "trainer", "models", "promote", version)
        assert (result.returncode, "is damaged" in result.stderr) == (1, True)
        registry.promote_version(database, version, expected=live)  # simulates corruption after that check
        for api in cluster.apis:
            assert "is damaged" in wait_until(lambda api=api: api.call("GET", "/models")["refused"])["reason"]
            assert "is damaged" in api.log()
        a.call("POST", f"/models/{live}/promote")


def test_model_trained_on_shuffled_events_is_not_promoted(cluster):
    events = generate_genre_events("shuffled", users=1500)
    item_ids = random.Random(0).sample([event.item_id for event in events], len(events))
    store_events(
        cluster.settings, [event._replace(item_id=i) for event, i in zip(events, item_ids, strict=True)]
    )
    with assert_live_version_serves(cluster):
        result = run_json(cluster.settings, "trainer", "train", *MODEL)
    assert not result["promoted"]
    verdict = cluster.apis[0].call("GET", f"/models/{result['version']}")["verdict"]
    assert (verdict["basis"], "popularity" in verdict["reason"]) == ("new events", True)


def test_redis_stays_bounded_and_every_key_expires_through_retrainings(
    sqlite_settings, redis_server, redis_url
):
    settings, cache = sqlite_settings.model_copy(update={"redis_url": redis_url}), redis_server.client
    populate_store(settings, items=50_000 if FULL else 2_000)
    read_count = 50
    with Api(settings, "--quiet", cache_ttl=2) as api:
        for _ in range(5 if FULL else 1):
            api.wait_for(run_json(settings, "trainer", "train", "--force", *QUICK_MODEL)["version"])
            for user in range(read_count):
                api.call("GET", f"/users/u{user}/recommendations")
            keys = cache.keys()
            assert 0 < len(keys) <= 2 * read_count
            assert {cache.ttl(key) for key in keys} <= {-2, 0, 1, 2}  # -2: expired meanwhile
            assert max(map(cache.strlen, keys)) < 10_000
    wait_until(lambda: not cache.keys())
