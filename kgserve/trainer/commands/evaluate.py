"""`trainer evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from kgserve.trainer.commands.train import DeviceOption, show_stages
from kgserve.trainer.options import HomeOption, JsonOption, print_json

COLUMNS = ("ndcg", "precision", "mrr", "coverage", "popularity_bias")


def evaluate(
    test: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="Events that were not imported. Default: held-out ones."
        ),
    ] = None,
    replay: Annotated[
        bool,
        typer.Option("--replay", help="Train on the first 90% of the events, and replay the rest in order."),
    ] = False,
    k: Annotated[
        int | None,
        typer.Option("--k", min=1, max=1000, help="The length of each list. Default: 20, or 10 in a replay."),
    ] = None,
    version: Annotated[str | None, typer.Option(help="Default: the live one.")] = None,
    baselines: Annotated[
        bool, typer.Option("--baselines", help="Compare with simpler models, on the same events.")
    ] = False,
    report: Annotated[Path | None, typer.Option(dir_okay=False, help="Also write this HTML page.")] = None,
    device: DeviceOption = "auto",
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate a version on events that it was not trained on."""
    from kgserve.store.database import open_database
    from kgserve.store.settings import load_settings
    from kgserve.trainer.training.evaluation_run import run_evaluation
    from kgserve.trainer.training.replay_run import run_replay

    if report and not report.parent.is_dir():
        raise typer.BadParameter(f"The directory {report.parent} does not exist.", param_hint="--report")
    if replay and test:
        raise typer.BadParameter("--replay uses the stored events. Remove one of them.", param_hint="--test")
    settings = load_settings(home=home)
    options: dict[str, Any] = {"name": version, "baselines": baselines, "device": device}
    with open_database(settings, create=False) as database, show_stages() as report_progress:
        if replay:
            result, manifest = run_replay(database, settings, report_progress, k=k or 10, **options)
        else:
            result, manifest = run_evaluation(
                database, settings, report_progress, test=test, k=k or 20, **options
            )
    (print_json if as_json else _print_replay_table if replay else _print_table)(result)
    if report:
        from kgserve.trainer.evaluation.report import write_report

        write_report(report, result, manifest, database.label)


def _print_table(result: dict[str, Any]) -> None:
    print(f"Version {result['version']}, lists of {result['k']}. {result['source']}\n")
    print(
        f"{'':18}{'users':>8}{'recall (95%)':>17}" + "".join(f"{name.split('_')[-1]:>10}" for name in COLUMNS)
    )
    for name, metrics in {"model": result, **result.get("baselines", {}), **result["breakdown"]}.items():
        margin = metrics["intervals"]["recall"][1] - metrics["recall"]
        cells = "".join(f"{metrics[column]:10.4f}" for column in COLUMNS if column in metrics)
        print(f"{name:18}{metrics['users']:8,}{metrics['recall']:9.4f} ±{margin:.4f}{cells}")
    if result["breakdown"].keys() & {"repeat purchases", "baskets"}:
        print("\nRepeat purchases and baskets are measured on lists of 10.")
    if gain := result.get("graph_worth"):
        print(
            "\nThe graph adds {:+.4f} to recall ({:+.4f} to {:+.4f}).".format(
                gain["recall"], *gain["interval"]
            )
        )


def _print_replay_table(result: dict[str, Any]) -> None:
    print(f"{result['source']}\nLists of {result['k']} for {result['cases']:,} cases.\n")
    print(f"{'':30}{'cases':>8}{'hit rate (95%)':>17}{'NDCG (95%)':>17}")
    ablations = {f"without {name}": metrics for name, metrics in result.get("ablations", {}).items()}
    rows = {"model": result, **result.get("baselines", {}), **ablations, **result["breakdown"]}
    for name, metrics in rows.items():
        cells = "".join(
            f"{metrics[metric]:9.4f} ±{metrics['intervals'][metric][1] - metrics[metric]:.4f}"
            for metric in ("hit_rate", "ndcg")
        )
        print(f"{name:30}{metrics['cases']:8,}{cells}")
    if comparisons := result.get("comparisons"):
        print("", *(comparison["summary"] for comparison in comparisons), sep="\n")
