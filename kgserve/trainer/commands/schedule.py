"""`trainer schedule`."""

from typing import Annotated

import typer

from kgserve.trainer.commands.train import (
    DeviceOption,
    ForceOption,
    ModelOption,
    NoPathsOption,
    RecipeOption,
    SeedOption,
    SetOption,
)
from kgserve.trainer.options import HomeOption, parse_duration


def schedule(
    cron: Annotated[str | None, typer.Option(help="Such as '0 3 * * *', in the machine's time zone.")] = None,
    every: Annotated[
        str | None, typer.Option(help="Such as 30m or 1h. The first run starts immediately.")
    ] = None,
    model: ModelOption = None,
    recipe: RecipeOption = None,
    no_paths: NoPathsOption = False,
    set_: SetOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    force: ForceOption = False,
    home: HomeOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print each run's result as a JSON line.")] = False,
) -> None:
    """On a schedule, import the saved sources and retrain from the live model if the data has changed.

    Each run keeps the live version's model and settings, except those that are given here.
    """
    from kgserve.store.database import open_database
    from kgserve.store.errors import UserError
    from kgserve.store.settings import load_settings
    from kgserve.trainer.importing.saved_sources import read_saved_source
    from kgserve.trainer.scheduling import generate_cron_times, generate_interval_times, run_schedule
    from kgserve.trainer.training.settings import collect_settings, resolve_config

    if (cron is None) == (every is None):
        raise UserError("Pass exactly one of --every 1h and --cron '0 3 * * *'.")
    due_times = (
        generate_cron_times(cron or "")
        if every is None
        else generate_interval_times(parse_duration(every, "--every"))
    )
    settings = load_settings(home=home)
    values = {"home": settings.home, "model": model, "recipe": recipe, "device": device, "seed": seed}
    switches = {"no-paths": no_paths, "force": force, "json": as_json}
    options = [
        *(f"--{name}={value}" for name, value in values.items() if value is not None),
        *(f"--{name}" for name, enabled in switches.items() if enabled),
        *(f"--set={setting}" for setting in set_ or ()),
    ]
    with open_database(settings) as database:
        # An invalid setting is rejected now, not at the first run.
        resolve_config(database, collect_settings(settings, model, recipe, no_paths, set_ or []))
        for name in settings.sources:
            read_saved_source(settings, name)
        run_schedule(database, settings, due_times, options)
