import json

import numpy as np
import pytest
from typer.testing import CliRunner

from kgserve.store.metadata import write_metadata
from kgserve.trainer.cli import build_app
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.training.local_runner import LocalRunner
from kgserve.trainer.training.settings import collect_settings, resolve_config, write_tuned_settings
from kgserve.trainer.training.tuning import TrialResult, select_trial, tune_settings
from tests.trainer.datasets import CPU, QUICK, build_dataset, generate_clustered_dataset, store_dataset

# Two small steps learn little at the default learning rate.
UNDERTRAINED = QUICK | {
    "epochs": 1,
    "steps_per_epoch": 2,
    "layers": 1,
    "graph": False,
    "paths": False,
    "l2": 0,
    "objective": "denoising",
}


@pytest.fixture
def settings(sqlite_settings):
    return sqlite_settings


def run_tune_command(settings, explicit_settings, budget):
    options = [f"--set={name}={value}" for name, value in explicit_settings.items()]
    arguments = ["tune", f"--budget={budget}", "--json", "--device=cpu", f"--home={settings.home}", *options]
    return json.loads(CliRunner().invoke(build_app(), arguments, catch_exceptions=False).stdout)


def test_tuning_finds_better_learning_rate_and_keeps_explicit_settings_fixed():
    remaining_calls = iter(range(60))

    def time_out_after_60_calls(stage, fraction):
        if next(remaining_calls, None) is None:
            raise TimeoutError

    data = build_dataset(generate_clustered_dataset(users=400))
    result = tune_settings(data, UNDERTRAINED, {}, 0, LocalRunner(CPU), 600, time_out_after_60_calls)
    assert result["best_ndcg"] > result["default_ndcg"]
    assert result["settings"]["learning_rate"] > 0.008
    assert not result["settings"].keys() & UNDERTRAINED.keys()


def test_short_search_keeps_saved_settings_that_it_does_not_beat(database, settings):
    store_dataset(database, settings, generate_clustered_dataset(users=400))
    write_tuned_settings(database, make_config(UNDERTRAINED), saved := {"learning_rate": 0.06, "epochs": 9})
    result = run_tune_command(settings, UNDERTRAINED, "0.001s")
    assert (result["trials"], result["settings"]) == (2, saved)
    assert result["saved_ndcg"] > result["default_ndcg"]
    config = resolve_config(database, {"paths": False})
    assert (config.learning_rate, config.epochs) == (0.06, 9)


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_saved_settings_that_diverge_are_replaced_unless_they_were_not_searched(database, settings):
    store_dataset(database, settings, generate_clustered_dataset(users=400))
    write_tuned_settings(database, make_config(UNDERTRAINED), {"learning_rate": 1e30, "epochs": 9})
    assert run_tune_command(settings, UNDERTRAINED, "0.001s")["saved_ndcg"] == 0
    config = resolve_config(database, {"paths": False})
    assert (config.learning_rate, config.epochs) == (0.008, 9)


@pytest.mark.parametrize(
    ("default_lag", "saved_lag", "expected"),
    [(0.5, 0.01, "saved"), (0.01, 0.01, "saved"), (0.01, 0.5, "default"), (0.5, 0.5, "best")],
)
def test_best_trial_must_lead_by_a_standard_error(default_lag, saved_lag, expected):
    noise = np.tile([-1.0, 1.0], 50)  # a standard error of about 0.1
    default = TrialResult({"name": "default"}, noise - default_lag)
    saved = TrialResult({"name": "saved"}, noise - saved_lag)
    assert select_trial(default, saved, TrialResult({"name": "best"}, 0 * noise)).settings == {
        "name": expected
    }


def test_flags_override_settings_file_which_overrides_tuned_values(database, settings):
    settings = settings.model_copy(update={"train": {"embedding_dim": 8, "epochs": 7, "patience": 6}})
    tuned = {"embedding_dim": 9, "epochs": 9, "layers": 5, "early_stopping_rounds": 9}
    write_tuned_settings(database, make_config({}), tuned)
    config = resolve_config(database, collect_settings(settings, None, None, False, ["width=4"]))
    assert (config.embedding_dim, config.epochs, config.early_stopping_rounds, config.layers) == (4, 7, 6, 5)
    assert resolve_config(database, {"model": "kgcl"}).layers == 3


def test_format_1_tuned_values_apply_under_their_current_names(database):
    with database.transaction() as connection:
        write_metadata(connection, "tuned kgcr tuned", {"width": 96, "kept_weight": 0.25, "neighbours": 30})
    config = resolve_config(database, {"neighbour_count": 40})
    assert (config.embedding_dim, config.input_target_weight, config.neighbour_count) == (96, 0.25, 40)
