"""Recall and NDCG on each dataset's test.txt, with training time and peak memory."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks.commands import create_imported_home, run_trainer

KGCR, KGCL = "--recipe=paper", "--recipe=paper --model=kgcl"
VARIANTS = {
    "default": [""],
    "paths": ["--model=paths"],
    "kgcr": ["--no-paths"],
    "kgcl": ["--no-paths --model=kgcl"],
    "paper": [KGCR, KGCL],
    "ablations": [
        f"{KGCR} --set=deconfounding=false",
        f"{KGCR} --set=counterfactual=false",
        f"{KGCR} --set=user_attribute_graph=false",
        f"{KGCR} --set=item_attribute_graph=false",
        f"{KGCR} --set=gate=weighted",
        f"{KGCR} --set=gate=mlp",
        f"{KGCR} --set=gate_loss=max",
        f"{KGCR} --set=gate_loss=log",
        f"{KGCL} --set=guided_dropping=false",
        f"{KGCL} --set=guided_dropping=false --set=link_dropout=0",
    ],
}


def main(
    directories: Annotated[list[Path], typer.Argument(help="Datasets in the KGAT layout.")],
    variants: Annotated[
        str, typer.Option(help=f"Comma-separated subset of {','.join(VARIANTS)}.")
    ] = "default,paths,kgcr,kgcl",
    options: Annotated[str, typer.Option(help="Extra options for every `trainer train`.")] = "",
    baselines: bool = False,
) -> None:
    print(
        "| data | options | Recall@20 | NDCG@20 | popularity bias | exact top 20 | epochs | seconds | GiB |"
    )
    for directory in directories:
        with create_imported_home(directory) as (home, import_run):
            print(
                f"| {directory.name} | import | | | | | | "
                f"{import_run.seconds:.0f} | {import_run.gibibytes:.1f} |"
            )
            for flags in (flags for variant in variants.split(",") for flags in VARIANTS[variant]):
                run = run_trainer(home, "train", "--force", *flags.split(), *options.split())
                evaluation = run_trainer(
                    home, "evaluate", "--test", directory / "test.txt", *["--baselines"] * baselines
                ).result
                training_columns = f"{run.result['search']['recall']:.1%} | {run.result['epochs']} | "
                training_columns += f"{run.seconds:.0f} | {run.gibibytes:.1f}"
                for name, row in {flags or "default": evaluation, **evaluation.get("baselines", {})}.items():
                    metric_columns = f"{row['recall']:.4f} | {row['ndcg']:.4f} | {row['popularity_bias']:.2f}"
                    print(
                        f"| {directory.name} | {name} | {metric_columns} | "
                        f"{training_columns if row is evaluation else '| | |'} |",
                        flush=True,
                    )
