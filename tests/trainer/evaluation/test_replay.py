"""The protocol of `trainer evaluate --replay`."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.store.events import write_events
from kgserve.trainer.cli import build_app
from kgserve.trainer.evaluation.metrics import Estimate
from kgserve.trainer.evaluation.replay_protocol import ReplayProtocol, shuffle_simultaneous_events
from kgserve.trainer.training.replay_run import run_replay
from tests.trainer.datasets import SyntheticDataset, build_dataset, generate_sessions, train

DAY = 86_400


def build_dated_dataset(histories, days, items=20):
    times = [day * DAY for user_days in days for day in user_days]
    return build_dataset(SyntheticDataset(histories, [], items), times)


def test_events_with_equal_timestamps_are_shuffled_and_others_are_sorted():
    data = build_dated_dataset([[3, 0, 1, 2]] * 200, [[2, 1, 1, 1]] * 200)
    shuffled = shuffle_simultaneous_events(data, seed=0)
    histories = shuffled.events.items.reshape(200, 4)
    assert (histories[:, 3] == 3).all()
    assert np.bincount(histories[:, 0]).tolist() == pytest.approx([200 / 3] * 3, abs=20)
    assert (np.diff(shuffled.sequences.reshape(200, 4)) > 0).all()
    assert (np.diff(shuffled.events.times[np.argsort(shuffled.sequences)]) >= 0).all()


def test_case_needs_an_earlier_timestamp_and_an_item_that_is_new_to_the_user():
    past = [[0, 1, 2]] * 18
    histories = [*past, [0, 0, 4], [5, 6, 7], [8]]
    days = [*[[1, 2, 3]] * 18, [1, 10, 11], [12, 12, 13], [14]]
    protocol = ReplayProtocol.from_dataset(build_dated_dataset(histories, days), seed=0)
    assert len(protocol.train_data.sequences) == 54
    # 61 events: the last 7 are one of day 3, and those of days 10 to 14.
    assert protocol.data.events.items[protocol.cases].tolist() == [2, 4, 7]


def test_trending_list_sees_earlier_replayed_events_and_not_simultaneous_ones():
    histories = [*[[0, 1, 2]] * 36, *[[0, 9]] * 12]
    days = [*[[1, 2, 3]] * 36, *[[1, 50]] * 6, *[[1, 51]] * 6]
    protocol = ReplayProtocol.from_dataset(build_dated_dataset(histories, days), seed=0)
    lists = protocol.create_replay().recommend_trending(1)
    assert lists[-12:, 0].tolist() == [2] * 6 + [9] * 6


@pytest.mark.parametrize("times", [None, [5.0] * 40], ids=["undated", "one timestamp"])
def test_events_without_an_order_are_rejected(times):
    with pytest.raises(UserError, match="--replay needs events in time order"):
        ReplayProtocol.from_dataset(build_dataset(SyntheticDataset([[0, 1]] * 20, [], 2), times), 0)


def test_log_of_single_orders_is_rejected():
    data = build_dated_dataset([[0, 1]] * 20, [[day, day] for day in range(20)])
    with pytest.raises(UserError, match="no test case in the last 4 events"):
        ReplayProtocol.from_dataset(data, 0)


def test_repeating_each_users_value_does_not_narrow_the_interval():
    values = np.random.default_rng(0).random(50)
    estimate = Estimate.from_values(values.repeat(7), np.arange(50).repeat(7))
    assert estimate.error == pytest.approx(values.std(ddof=1) / 50**0.5)


def test_replay_uses_the_live_settings_and_reports_baselines_and_ablations(sqlite_settings):
    with open_database(sqlite_settings) as database:
        write_events(database, sqlite_settings, [generate_sessions()])
        live_name = train(database, sqlite_settings)["version"]
        result, manifest = run_replay(
            database, sqlite_settings, lambda *_: None, name=None, k=2, baselines=True, device="cpu"
        )
    assert (result["version"], manifest.settings["embedding_dim"]) == (live_name, 16)
    assert (result["cases"], result["users"]) == (30 * 4, 30)
    assert result["hit_rate"] > 0.9
    assert result["baselines"]["trending"]["hit_rate"] < 0.15
    assert list(result["baselines"]) == ["trending", "the formula alone", "the model without real-time"]
    assert result["comparisons"][0]["verdict"] == "better"
    assert {"embeddings", "paths", "transitions", "trend"} <= result["ablations"].keys()


def test_command_needs_no_live_version_and_writes_a_plot_over_time(sqlite_settings, tmp_path):
    with open_database(sqlite_settings) as database:
        write_events(database, sqlite_settings, [generate_sessions(users=800)])
    (sqlite_settings.home / "kgserve.toml").write_text('[train]\nmodel = "paths"\n')
    report = tmp_path / "report.html"
    arguments = ["evaluate", "--replay", "--baselines", f"--home={sqlite_settings.home}"]
    output = CliRunner().invoke(
        build_app(), [*arguments, "--json", f"--report={report}"], catch_exceptions=False
    )
    result = json.loads(output.stdout)
    assert (result["k"], result["version"], sum(result["timeline"]["cases"])) == (10, None, 320)
    assert np.mean(result["timeline"]["ndcg"]["model"]) == pytest.approx(result["ndcg"], abs=0.01)
    page = report.read_text()
    assert 'aria-label="Hit rate@10 over time"' in page
    assert f"{result['baselines']['trending']['hit_rate']:.4f}" in page
    assert "without transitions" in CliRunner().invoke(build_app(), arguments, catch_exceptions=False).stdout
