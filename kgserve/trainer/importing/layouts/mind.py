"""A directory of the Microsoft News Dataset. The export format `mind` reads its two tables."""

from pathlib import Path

from kgserve.trainer.importing.session import ImportSession, InputFiles


def add_mind(session: ImportSession, directory: Path) -> None:
    session.add_files(InputFiles([directory / "behaviors.tsv"], list(directory.glob("news.tsv"))))
