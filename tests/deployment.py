"""A synthetic catalogue with events in a real database, and the two programs as subprocesses."""

import json
import os
import random
import subprocess
import sys

from kgserve.api.diagnosis import run_checks
from kgserve.store.database import open_database
from kgserve.store.events import write_events
from kgserve.store.items import put_items
from kgserve.store.records import Event

GENRE_COUNT, ITEM_COUNT, USER_COUNT = 6, 1200, 600
QUICK_MODEL = ("--model", "paths")


def populate_store(settings, items=ITEM_COUNT):
    with open_database(settings) as database:
        put_items(
            database, [(f"i{n}", {"attributes": {"genre": [f"g{n % GENRE_COUNT}"]}}) for n in range(items)]
        )
    store_events(settings, generate_genre_events("u"))


def generate_genre_events(prefix, users=USER_COUNT):
    """User n has events for 8 of the first 30 items of genre n % GENRE_COUNT."""
    rng = random.Random(prefix)
    return [
        Event(f"{prefix}{user}", f"i{item}")
        for user in range(users)
        for item in rng.sample(range(user % GENRE_COUNT, 30 * GENRE_COUNT, GENRE_COUNT), 8)
    ]


def store_events(settings, events):
    with open_database(settings) as database:
        write_events(database, settings, [events])


def build_environment(settings):
    shared = settings.model_dump(
        include={"home", "database_url", "redis_url", "model_store"}, exclude_none=True
    )
    return os.environ | {f"KGSERVE_{name.upper()}": str(value) for name, value in shared.items()}


def build_command(program, *arguments):
    return [
        sys.executable,
        "-m",
        {"trainer": "kgserve.trainer", "kgserve": "kgserve.api"}[program],
        *arguments,
    ]


def run_program(settings, *arguments, **options):
    return subprocess.run(
        build_command(*arguments), env=build_environment(settings), capture_output=True, text=True, **options
    )


def run_json(settings, *arguments):
    result = run_program(settings, *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def collect_findings(settings):
    """Run all but the GPU check, whose subprocess takes seconds."""
    findings = {}
    for finding in run_checks(settings):
        findings[finding.check] = finding
        if finding.check == "faiss":
            return findings
    raise AssertionError("FAISS was not checked")
