"""The `trainer tune` command."""

from typing import Annotated, Any

import typer

from kgserve.trainer.commands.train import (
    DeviceOption,
    ModelOption,
    NoPathsOption,
    SeedOption,
    SetOption,
    show_stages,
)
from kgserve.trainer.options import HomeOption, JsonOption, parse_duration, print_json


def tune(
    budget: Annotated[
        str, typer.Option(help="The time limit of the search, such as 90s, 30m or 2h.")
    ] = "30m",
    model: ModelOption = None,
    no_paths: NoPathsOption = False,
    set_: SetOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search for better settings on validation data, and save them for `trainer train`."""
    budget_seconds = parse_duration(budget, "--budget")

    from kgserve.store.database import open_database
    from kgserve.store.settings import load_settings
    from kgserve.store.snapshot import read_snapshot
    from kgserve.trainer.data.dataset import read_dataset
    from kgserve.trainer.models.registry import make_config
    from kgserve.trainer.training.runner import ProcessRunner
    from kgserve.trainer.training.settings import collect_settings, read_tuned_settings, write_tuned_settings
    from kgserve.trainer.training.tuning import tune_settings

    settings = load_settings(home=home)
    explicit_settings = collect_settings(settings, model, None, no_paths, set_ or [])
    config = make_config(explicit_settings)
    with (
        open_database(settings) as database,
        ProcessRunner(device, config) as runner,
        show_stages() as report_progress,
    ):
        data, saved_settings = (
            read_dataset(read_snapshot(database), settings),
            read_tuned_settings(database, config),
        )
        result = tune_settings(
            data, explicit_settings, saved_settings, seed, runner, budget_seconds, report_progress
        )
        write_tuned_settings(database, config, result["settings"])
    if as_json:
        print_json(result)
    else:
        _print_summary(result, is_unchanged=result["settings"] == saved_settings)


def _print_summary(result: dict[str, Any], is_unchanged: bool) -> None:
    ndcg_values = ", ".join(
        f"{name} {ndcg:.4f}"
        for name in ("default", "saved", "best")
        if (ndcg := result[f"{name}_ndcg"]) is not None
    )
    print(f"{result['trials']} trials. Validation NDCG@20: {ndcg_values}.")
    assignments = (
        " ".join(f"{name}={value:.4g}" for name, value in result["settings"].items()) or "the defaults"
    )
    if is_unchanged:
        print(f"No trial was significantly better. `trainer train` still uses {assignments}.")
    else:
        print(f"`trainer train` now uses {assignments}.")
