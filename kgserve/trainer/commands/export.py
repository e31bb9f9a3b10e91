"""`trainer export`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from kgserve.store.errors import UserError
from kgserve.trainer.options import (
    HomeOption,
    JsonOption,
    create_output_directory,
    create_progress_bars,
    print_json,
)


def export(
    recommendations: Annotated[
        Path | None,
        Option(metavar="FILE", dir_okay=False, help="Every user's top k, as .csv, .tsv, .parquet or .jsonl."),
    ] = None,
    embeddings: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="The embeddings of items and users, with their ids.")
    ] = None,
    data: Annotated[
        Path | None, Option(metavar="DIRECTORY", help="All events, items and triples, for `trainer import`.")
    ] = None,
    k: Annotated[int, Option(min=1, max=1000, help="The length of each list.")] = 20,
    version: Annotated[str | None, Option(help="Default: the live version.")] = None,
    device: Annotated[
        Literal["cpu", "cuda"],
        Option(help="`cuda` finds candidates by exact search on a GPU, so lists can differ from the API's."),
    ] = "cpu",
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write every user's recommendations, the embeddings, or all the data."""
    from kgserve.store.database import open_database
    from kgserve.store.settings import load_settings
    from kgserve.trainer.exporting import files
    from kgserve.trainer.exporting.batch_recommender import BatchRecommender
    from kgserve.trainer.exporting.embeddings import write_embeddings
    from kgserve.trainer.exporting.lists import write_recommendations
    from kgserve.trainer.importing.dump import write_dump

    targets = [path for path in (recommendations, embeddings, data) if path]
    if len(targets) != 1:
        raise UserError("Give one of --recommendations FILE, --embeddings DIRECTORY and --data DIRECTORY.")
    settings = load_settings(home=home)
    with open_database(settings, create=False) as database, create_progress_bars() as bars:
        bar = bars.add_task("Exporting", total=None)

        def report_progress(completed: int, total: int) -> None:
            bars.update(bar, completed=completed, total=total)

        if recommendations:
            files.check_format(recommendations)
            counts = write_recommendations(
                BatchRecommender(database, settings, version, device), recommendations, k, report_progress
            )
        else:
            batch = BatchRecommender(database, settings, version) if embeddings else None
            with files.write_atomically(
                create_output_directory(targets[0], "--data" if data else "--embeddings")
            ) as directory:
                directory.mkdir(mode=0o700)
                counts = (
                    write_embeddings(batch, directory, report_progress)
                    if batch
                    else write_dump(database, directory)
                )
    if as_json:
        print_json({"path": targets[0], **counts})
    else:
        print(
            f"Wrote {targets[0]}: " + ", ".join(f"{count:,} {name}" for name, count in counts.items()) + "."
        )
