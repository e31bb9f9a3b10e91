"""`trainer models`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kgserve.trainer.commands.train import DeviceOption, show_stages
from kgserve.trainer.options import HomeOption, JsonOption, print_json, print_status

if TYPE_CHECKING:
    from kgserve.store.database import Database
    from kgserve.store.registry import VersionRecord
    from kgserve.store.settings import Settings

models = typer.Typer(
    help="List, show, compare, promote, roll back and prune model versions.", no_args_is_help=True
)

VersionArgument = Annotated[str, typer.Argument(metavar="VERSION")]
ExpectedLiveOption = Annotated[
    str | None, typer.Option(metavar="VERSION", help="Fail, and change nothing, unless this version is live.")
]


@models.command("list")
def list_versions(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """List the versions, newest first, and the results of the last training runs."""
    from kgserve.store import registry
    from kgserve.store.runs import detect_killed_runs, list_runs

    with _open_store(home) as (database, _):
        detect_killed_runs(database)
        records, runs = registry.list_versions(database), list_runs(database, 5)
    versions = [_summarize_version(record) for record in records]
    run_summaries = [
        {
            "started_at": _format_time(run.started_at),
            "status": run.status,
            "version": run.version,
            "message": run.message,
        }
        for run in runs
    ]
    is_paused = registry.is_schedule_paused(records)
    if as_json:
        live = next((record.name for record in records if record.live), None)
        print_json({"live": live, "held": is_paused, "versions": versions, "runs": run_summaries})
        return
    for version in versions:
        print(f"{version['version']}  {version['state']:11}  {version['verdict'].get('reason', '')}".rstrip())
    if not versions:
        print("There are no versions. `trainer train` makes one.")
    if is_paused:
        print(f"\n{registry.SCHEDULE_PAUSED_MESSAGE}")
    if runs:
        print("\nLast runs:")
    for run in run_summaries:
        detail = run["message"] if run["status"] == "failed" else run["version"]
        print(f"{run['started_at']}  {run['status']:9}  {detail or ''}".rstrip())


@models.command("show")
def show_version(version: VersionArgument, as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Show a version's promotion decision, metrics and settings. --json adds the rest of its manifest."""
    from kgserve.store.registry import get_version

    with _open_store(home) as (database, _):
        record = get_version(database, version)
    if as_json:
        print_json(_summarize_version(record) | {"manifest": record.manifest})
        return
    parts = {part: record.manifest.get(part) for part in ("metrics", "search", "settings")}
    print("\n".join(_format_fields(_summarize_version(record) | parts)))


@models.command("compare")
def compare_versions(
    version: Annotated[str, typer.Argument(metavar="A")],
    baseline: Annotated[str, typer.Argument(metavar="B")],
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Compare two versions, user by user, on events that neither was trained on."""
    from kgserve.trainer.training.comparison_run import run_comparison

    with _open_store(home) as (database, settings), show_stages() as report_progress:
        comparison = run_comparison(database, settings, report_progress, version, baseline, device)
    if as_json:
        print_json(comparison.model_dump())
        return
    print(f"{comparison.events}\n\n{'':10}{version:>24}{baseline:>24}{'difference (95%)':>24}")
    for name, metric in comparison.metrics.items():
        interval = "{:+.4f} to {:+.4f}".format(*metric.interval)
        print(f"{f'{name}@{comparison.k}':10}{metric.value:24.4f}{metric.baseline_value:24.4f}{interval:>24}")
    print(f"\n{comparison.summary}")


@models.command("promote")
def promote_version(
    version: VersionArgument,
    expected_live: ExpectedLiveOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Make a version live, even if it failed the promotion check. Servers load it within seconds."""
    with _open_store(home) as (database, settings):
        _promote_version(database, settings, version, expected_live, as_json)


@models.command("rollback")
def roll_back_version(
    expected_live: ExpectedLiveOption = None, as_json: JsonOption = False, home: HomeOption = None
) -> None:
    """Make the previous version live again. Scheduled training pauses until you promote a version."""
    from kgserve.store.registry import SCHEDULE_PAUSED_MESSAGE

    with _open_store(home) as (database, settings):
        _promote_version(database, settings, None, expected_live, as_json)
    print_status(SCHEDULE_PAUSED_MESSAGE)


@models.command("prune")
def prune_versions(
    keep: Annotated[int | None, typer.Option(min=0, help="Default: the keep_versions setting.")] = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Remove all but the newest versions. Versions in use and the rollback target are kept."""
    from kgserve.store import registry
    from kgserve.store.model_store import ModelStore

    with _open_store(home) as (database, settings), database.lock(registry.TRAINING):
        removed = registry.prune_versions(
            database, ModelStore(settings), settings.keep_versions if keep is None else keep
        )
    if as_json:
        print_json({"removed": removed})
    else:
        print(f"Removed {', '.join(removed)}." if removed else "There was nothing to remove.")


@contextmanager
def _open_store(home: Path | None) -> Iterator[tuple["Database", "Settings"]]:
    from kgserve.store.database import open_database
    from kgserve.store.settings import load_settings

    settings = load_settings(home=home)
    with open_database(settings, create=False) as database:
        yield database, settings


def _promote_version(
    database: "Database", settings: "Settings", name: str | None, expected_live: str | None, as_json: bool
) -> None:
    """Make `name` live, or roll back if it is None."""
    from kgserve.index.version_files import load_version
    from kgserve.store import registry
    from kgserve.store.model_store import ModelStore

    previous, name, is_rollback = registry.plan_promotion(database, name, expected_live)
    ModelStore(settings).open(name, load_version)
    registry.promote_version(database, name, expected=previous, rollback=is_rollback)
    if as_json:
        print_json({"live": name, "previous": previous})
    else:
        print(f"{name} is live.")


def _summarize_version(record: "VersionRecord") -> dict[str, Any]:
    if record.live or record.rolled_back:
        state = "live" if record.live else "rolled back"
    else:
        state = "retired" if record.promoted_at else "never live"
    return {
        "version": record.name,
        "state": state,
        "live": record.live,
        "created_at": _format_time(record.created_at),
        "verdict": record.verdict,
    }


def _format_time(microseconds: int) -> str:
    return datetime.fromtimestamp(microseconds / 1e6, UTC).isoformat(timespec="seconds")


def _format_fields(fields: dict[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield f"{indent}{name}:"
            yield from _format_fields(value, indent + "  ")
        else:
            yield f"{indent}{name}: {f'{value:.4g}' if isinstance(value, float) else value}"
