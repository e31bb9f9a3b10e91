"""Real trainings, promotion, rollback and an experiment, with two servers on PostgreSQL, Redis and S3."""

import os
import subprocess
import sys
from contextlib import ExitStack
from typing import NamedTuple

import fsspec
import pytest
from playwright.sync_api import expect

from kgserve.store import registry
from kgserve.store.database import open_database
from kgserve.store.runs import record_training_run
from kgserve.store.settings import load_settings
from tests.api.harness import Api, publish_synthetic_version
from tests.browser import open_strict_page
from tests.console.harness import click_button, locate_live_version, open_page, read_gauges, sign_in
from tests.deployment import (
    QUICK_MODEL,
    build_environment,
    collect_findings,
    generate_genre_events,
    populate_store,
    run_json,
    store_events,
)
from tests.servers import S3, wait_until

# `trainer train`, which blocks at its first progress message.
BLOCKED_TRAINER = """
import signal
from kgserve.trainer import cli
from kgserve.trainer.commands import train

train.note = lambda stage: signal.pause()
cli.main()
"""


class Cluster(NamedTuple):
    settings: object
    database: object
    apis: list[Api]
    versions: list[str]  # two trained versions, oldest first


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres_server, redis_server):
    with ExitStack() as stack:
        s3, patch = stack.enter_context(S3()), stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in s3.variables.items():
            patch.setenv(name, value)
        shared = {
            "database_url": postgres_server.create_database(),
            "redis_url": redis_server.url,
            "model_store": f"s3://{s3.bucket}/versions",
        }
        settings, *server_settings = (
            load_settings(home=tmp_path_factory.mktemp("home"), **shared) for _ in range(3)
        )
        populate_store(settings, items=200)
        versions = [run_json(settings, "trainer", "train", *QUICK_MODEL)["version"]]
        store_events(settings, generate_genre_events("later"))
        versions.append(run_json(settings, "trainer", "train", "--force", *QUICK_MODEL)["version"])
        apis = [stack.enter_context(Api(each, "--quiet")) for each in server_settings]
        yield Cluster(settings, stack.enter_context(open_database(settings)), apis, versions)


@pytest.fixture
def pages(browser, cluster):
    """The Models page of each server, as two operators have it open."""
    with ExitStack() as stack:
        pages = [stack.enter_context(open_strict_page(browser, api.url)) for api in cluster.apis]
        for page, api in zip(pages, cluster.apis, strict=True):
            page.clock.install()
            page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 60)  # no periodic reload
            page.goto(f"{api.url}/console#models")
            sign_in(page)
            expect(page.locator("#versions")).to_be_visible()
        yield pages


def publish_unpromoted_version(cluster):
    return publish_synthetic_version(cluster.settings, ["i0", "i1"], {}, [["i0", "i1"]], promote=False)


def run_doctor(cluster):
    # The Redis check calls asyncio.run, which cannot be nested in Playwright's event loop.
    return collect_findings(cluster.settings.model_copy(update={"redis_url": None}))


def test_models_page_ranks_versions_by_their_paired_comparison(cluster, pages):
    first, second = cluster.versions
    [comparison] = cluster.apis[0].call("GET", "/models")["comparisons"]
    assert (comparison["version"], comparison["baseline"]) == (second, first)
    ndcg = comparison["metrics"]["ndcg"]
    for name, other_name, value, other_value in (
        (second, first, ndcg["value"], ndcg["baseline_value"]),
        (first, second, ndcg["baseline_value"], ndcg["value"]),
    ):
        row = pages[0].locator("#versions tr", has=pages[0].get_by_role("link", name=name))
        expect(row).to_contain_text(f"{other_name} NDCG@20 {value:.4f} against {other_value:.4f}")
    expect(pages[1].locator("#comparisons .verdict")).to_have_text(comparison["summary"])
    expect(pages[1].locator(".settings-grid")).not_to_contain_text("learning_rate")


def test_stale_rollback_and_promotion_are_refused_and_schedule_can_be_resumed(cluster, pages):
    (first_page, second_page), previous = pages, cluster.versions[1]
    with record_training_run(cluster.database) as outcome:
        outcome.version = rejected = publish_unpromoted_version(cluster)
        outcome.message = "It is worse."
    open_page(first_page, "models", name=rejected)
    expect(first_page.locator("#last-run")).to_have_text("The last training did not go live: It is worse.")
    assert f"{rejected} the live version in place of {previous}" in click_button(first_page, "Promote")
    expect(locate_live_version(first_page)).to_have_text(rejected)
    expect(first_page.locator("#last-run")).to_have_count(0)
    assert "last_training_timestamp_seconds promoted" in read_gauges(cluster.apis[1])

    # The second page predates the promotion, so its rollback would restore the version that it escapes.
    click_button(second_page, "Roll back")
    expect(second_page.get_by_role("alert")).to_contain_text(f"The live version changed to {rejected}")
    expect(locate_live_version(second_page)).to_have_text(rejected)
    for page in pages:
        assert click_button(page, "Roll back").startswith(f"Roll back from {rejected} to {previous}?")
        expect(locate_live_version(page)).to_have_text(previous)
    expect(second_page.get_by_role("alert")).to_contain_text("The request was not applied")
    for api in cluster.apis:
        api.wait_for(previous)
        for path, parameters in (
            ("/models/rollback", {"expected_live": rejected}),
            ("/models/rollback", {"expected_target": rejected}),
            (f"/models/{rejected}/promote", {"expected_live": ""}),
        ):
            assert api.http.post(path, params=parameters).status_code == 409
        assert read_gauges(api)["schedule_paused"] == 1

    assert run_doctor(cluster)["training"].detail == registry.SCHEDULE_PAUSED_MESSAGE
    click_button(second_page, "Resume")
    expect(second_page.locator("#schedule")).to_have_count(0)
    models = cluster.apis[0].call("GET", "/models")
    assert (models["live"], models["training"]["schedule_paused"]) == (previous, False)


def test_killed_training_is_shown_as_failed(cluster, pages):
    command = [sys.executable, "-c", BLOCKED_TRAINER, "train", *QUICK_MODEL]
    with subprocess.Popen(command, env=build_environment(cluster.settings)) as trainer:
        try:
            wait_until(lambda: read_gauges(cluster.apis[1])["training_running"])
            open_page(pages[0], "models")
            expect(pages[0].locator("#active-run")).to_be_visible()
        finally:
            trainer.kill()
    wait_until(lambda: "last_training_timestamp_seconds failed" in read_gauges(cluster.apis[1]))
    for page, name in zip(pages, ("models", "overview"), strict=True):
        open_page(page, name)
        expect(page.locator("#last-run")).to_contain_text("The last training failed")
        expect(page.locator("#active-run")).to_have_count(0)
    expect(pages[0].locator("#last-run")).to_contain_text("killed")
    assert "killed" in run_doctor(cluster)["training"].detail


def test_experiment_is_shared_by_both_servers_and_shown_as_broken_without_its_version(cluster, pages):
    version, (first_api, second_api) = publish_unpromoted_version(cluster), cluster.apis
    open_page(pages[0], "experiments")
    pages[0].get_by_label("Name").fill("trial")
    pages[0].locator("[name=control]").select_option(label=version)
    click_button(pages[0], "Start")
    expect(pages[0].locator(".title .badge")).to_have_text("running")
    wait_until(lambda: second_api.call("GET", "/experiments/trial")["status"] == "running")
    for n in range(10):
        assert len({api.call("GET", f"/users/u{n}/recommendations")["arm"] for api in cluster.apis}) == 1
    wait_until(
        lambda: sum(arm["lists"] for arm in first_api.call("GET", "/experiments/trial")["results"]) == 20
    )

    second_api.stop()
    for location in cluster.settings.model_store, second_api.settings.home / "model-cache":
        filesystem, root = fsspec.url_to_fs(os.fspath(location), skip_instance_cache=True)
        filesystem.rm(f"{root}/{version}", recursive=True)
    second_api.start()
    open_page(pages[1], "experiments")
    expect(pages[1].locator(".title .badge")).to_have_text("broken")
    expect(pages[1].locator("#broken")).to_contain_text(f"version {version} are missing")
    assert read_gauges(second_api)["experiment_broken"] == 1
    assert run_doctor(cluster)["experiment"].status == "failed"

    # The first page still shows the original experiment when another one takes its name.
    click_button(pages[1], "Stop")
    expect(pages[1].locator(".title .badge")).to_have_text("stopped")
    second_api.call("DELETE", "/experiments/trial")
    second_api.call(
        "POST", "/experiments", {"name": "trial", "arms": [{"name": n, "kind": "live"} for n in "ab"]}
    )
    click_button(pages[0], "Stop")
    expect(pages[0].get_by_role("alert")).to_contain_text("another experiment with the same name")
    assert second_api.call("GET", "/experiments/trial")["status"] == "running"
