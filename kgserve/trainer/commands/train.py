"""The `trainer train` command."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from kgserve.trainer.options import HomeOption, JsonOption, create_progress_bars, print_json, print_status

if TYPE_CHECKING:
    from kgserve.store.database import Database
    from kgserve.store.settings import Settings
    from kgserve.trainer.models.config import ModelConfig

ModelOption = Annotated[Literal["kgcr", "kgcl", "paths"] | None, typer.Option(help="Default: kgcr.")]
RecipeOption = Annotated[
    Literal["tuned", "paper"] | None, typer.Option(help="Default: tuned. `paper` is the method as published.")
]
NoPathsOption = Annotated[
    bool, typer.Option("--no-paths", help="Serve the embedding score alone, without SLIM and attribute kNN.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a training setting.")
]
DeviceOption = Annotated[
    Literal["auto", "cpu", "cuda"], typer.Option(help="`auto` uses a GPU if one is available.")
]
SeedOption = Annotated[
    int,
    typer.Option(
        min=0,
        max=2**32 - 1,
        help="On one machine's CPU, the same seed and data give the same model. On a GPU they do not.",
    ),
]
ForceOption = Annotated[
    bool, typer.Option("--force", help="Promote the version even if it fails the promotion check.")
]


@contextmanager
def show_stages() -> Iterator[Callable[[str, float], None]]:
    """Yield a progress callback that draws a bar on a terminal, and otherwise prints one line per stage."""
    with create_progress_bars() as bar:
        task = bar.add_task("", total=1)

        def report_progress(stage: str, fraction: float) -> None:
            if bar.disable and stage != bar.tasks[0].description:
                print_status(f"{stage}...")
            bar.update(task, description=stage, completed=fraction)

        yield report_progress


def run_training_with_progress(
    database: "Database", settings: "Settings", config: "ModelConfig", device: str, **options: Any
) -> dict[str, Any]:
    """Call `run_training` with `options`, a training process on `device`, and progress on standard error."""
    from kgserve.trainer.training.runner import ProcessRunner

    with ProcessRunner(device, config) as runner, show_stages() as report_progress:
        # This slow import overlaps with the child's import of torch.
        from kgserve.trainer.training.run import run_training

        return run_training(database, settings, config, runner, report_progress, **options)


def train(
    model: ModelOption = None,
    recipe: RecipeOption = None,
    no_paths: NoPathsOption = False,
    set_: SetOption = None,
    device: DeviceOption = "auto",
    seed: SeedOption = 0,
    force: ForceOption = False,
    warm: Annotated[bool, typer.Option("--warm", help="Warm-start from the live version's weights.")] = False,
    keep_settings: Annotated[
        bool,
        typer.Option("--keep-settings", help="Default to the live version's model and settings."),
    ] = False,
    no_promote: Annotated[
        bool, typer.Option("--no-promote", help="Publish the version, and keep the live one.")
    ] = False,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Train a model on the stored data, and make it live if it passes the promotion check."""
    if os.environ.get("TORCHELASTIC_RUN_ID") and os.environ.get("RANK") != "0":
        from kgserve.trainer.training.runner import exec_worker

        exec_worker(device)
    from kgserve.store.database import open_database
    from kgserve.store.settings import load_settings
    from kgserve.trainer.training.settings import collect_settings, parse_flags, resolve_config

    settings, flags = load_settings(home=home), (model, recipe, no_paths, set_ or [])
    with open_database(settings) as database:
        if keep_settings:
            from kgserve.trainer.training.kept_settings import resolve_kept_config

            config = resolve_kept_config(database, settings, parse_flags(*flags))
        else:
            config = resolve_config(database, collect_settings(settings, *flags))
        result = run_training_with_progress(
            database, settings, config, device, seed=seed, warm=warm, force=force, promote=not no_promote
        )
    if as_json:
        return print_json(result)
    validation = result["validation"]["model"]
    print(
        f"Trained version {result['version']} in {result['seconds']:.0f} s on {result['events']:,} events "
        f"({result['pairs']:,} distinct pairs of {result['users']:,} users and {result['items']:,} items).\n"
        f"Validation: Recall@20 {validation['recall']:.4f}, NDCG@20 {validation['ndcg']:.4f}, "
        f"on {result['validation_events']}.\n"
        f"Search finds {result['search']['recall']:.1%} of the exact top 20.\n{result['verdict']['reason']}"
    )
    qualifier = "" if result["verdict"]["passed"] else " anyway"
    hint = f"To serve it{qualifier}, run `trainer models promote {result['version']}`."
    print("It is live." if result["promoted"] else f"It is not live. {hint}")
    return None
