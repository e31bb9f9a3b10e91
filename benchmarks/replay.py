"""The replay of `trainer evaluate --replay` over HTTP, with a frozen model and with warm retrainings."""

import shutil
import tempfile
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import typer

from benchmarks.commands import create_imported_home, run_trainer
from benchmarks.datasets import load_dataset
from benchmarks.load import HttpRequest, build_recommendation_request, send_request, start_kgserve
from kgserve.index.arrays import Rows
from kgserve.service.versions import open_version
from kgserve.store.database import open_database
from kgserve.store.settings import Settings
from kgserve.store.users import read_user_ids
from kgserve.trainer.evaluation.comparison import build_comparison
from kgserve.trainer.evaluation.replay_protocol import ReplayProtocol

K, MAX_EVENTS_PER_REQUEST, LOAD_TIMEOUT_SECONDS = 10, 500, 120


def build_event_frame(protocol: ReplayProtocol, user_ids: dict[int, str]) -> pl.DataFrame:
    """Return the events in the replay's order, shifted to end now. `case` is a test case's index."""
    data, case_indices = protocol.data, np.full(len(protocol.data.sequences), -1)
    case_indices[protocol.cases] = np.arange(len(protocol.cases))
    columns = {
        "user_id": [user_ids[key] for key in data.user_keys[data.event_users].tolist()],
        "item_id": [data.catalogue.item_ids[key] for key in data.row_keys[data.events.items].tolist()],
        "timestamp": data.events.times + int(time.time() - data.events.times.max()),
        "case": case_indices,
    }
    return pl.DataFrame(columns)[np.argsort(data.sequences)]


def wait_for_version(connection: HTTPConnection, request: HttpRequest, name: str) -> None:
    deadline = time.monotonic() + LOAD_TIMEOUT_SECONDS
    while send_request(connection, request)["model_version"] != name:
        if time.monotonic() > deadline:
            raise TimeoutError(f"The server did not load version {name} in {LOAD_TIMEOUT_SECONDS} s.")
        time.sleep(0.1)


def replay_over_http(home: Path, protocol: ReplayProtocol, events: pl.DataFrame, retrainings: int) -> Rows:
    """Request each moment's lists, then post its events. Return the [cases, K] rows."""
    data, lists = protocol.data, np.full((len(protocol.cases), K), -1, np.int32)
    rows_by_id = dict(zip(data.item_ids, data.item_rows.tolist(), strict=True))
    due_counts = np.linspace(0, len(events), retrainings + 2)[1:-1].tolist()
    posted_count, outcomes = 0, ""
    with start_kgserve(Settings(home=home), cache=True) as server:
        for moment in events.partition_by("timestamp"):
            live_name = None
            if due_counts and posted_count >= due_counts[0]:
                del due_counts[0]
                run = run_trainer(home, "train", "--warm")
                live_name = run.result["version"] if run.result["promoted"] else None
                outcomes += "+" if live_name else "-"
                start = "warm" if run.result["warm"] else "cold"
                print(f"  {start}, {run.seconds:.0f} s: {run.result['verdict']['reason']}", flush=True)
            with closing(server.connect()) as connection:
                if live_name:
                    wait_for_version(
                        connection, build_recommendation_request(moment["user_id"][0]), live_name
                    )
                for user_id, case in moment.filter(pl.col("case") >= 0).select("user_id", "case").iter_rows():
                    items = send_request(connection, build_recommendation_request(user_id, f"k={K}"))["items"]
                    lists[case, : len(items)] = [rows_by_id[item["item_id"]] for item in items]
                for batch in moment.drop("case").iter_slices(MAX_EVENTS_PER_REQUEST):
                    send_request(connection, HttpRequest("POST", "/interactions", batch.to_dicts()))
            posted_count += len(moment)
    if retrainings:
        print(f"  {outcomes.count('-')} of {len(outcomes)} retrainings were rejected (-): {outcomes}")
    return lists


def main(
    directory: Annotated[
        Path, typer.Argument(help="Has items.csv, and events.csv with user_id, item_id and timestamp.")
    ],
    retrainings: Annotated[int, typer.Option(help="The number of runs of `trainer train --warm`.")] = 19,
) -> None:
    items = "--items", directory / "items.csv"
    with (
        create_imported_home("--interactions", directory / "events.csv", *items) as (home, _),
        open_database(Settings(home=home)) as database,
    ):
        protocol = ReplayProtocol.from_dataset(load_dataset(home), seed=0)
        events = build_event_frame(protocol, read_user_ids(database))
    train_count, metrics = len(protocol.train_data.sequences), {}

    def report_lists(name: str, lists: Rows) -> None:
        metrics[name] = protocol.compute_metrics(lists)
        summary = protocol.summarize_cases(metrics[name])
        print(f"{name}: hit rate {summary['hit_rate']:.4f}, NDCG {summary['ndcg']:.4f}", flush=True)
        if len(metrics) > 1:
            previous_name = list(metrics)[-2]
            print(f"  {build_comparison(metrics, name, previous_name, K, '', protocol.case_users).summary}")

    with tempfile.TemporaryDirectory() as temporary_directory:
        train_path = Path(temporary_directory, "train.csv")
        events.head(train_count).drop("case").write_csv(train_path)
        with create_imported_home("--interactions", train_path, *items) as (home, _):
            run_trainer(home, "train", "--force")
            with open_database(settings := Settings(home=home)) as database:
                version = open_version(database, settings, None)
            [result] = protocol.create_replay().recommend_rows([version], K)
            report_lists("in process", result.items)
            frozen_home = shutil.copytree(home, Path(temporary_directory, "frozen"))
            report_lists("HTTP", replay_over_http(frozen_home, protocol, events[train_count:], 0))
            if retrainings:
                lists = replay_over_http(home, protocol, events[train_count:], retrainings)
                report_lists("HTTP with retrainings", lists)
