"""Recognise the layout of a directory, and list the data files that it leaves unread."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kgserve.store.errors import UserError
from kgserve.trainer.importing.dump import MARKER, add_dump
from kgserve.trainer.importing.layouts.kgat import add_kgat
from kgserve.trainer.importing.layouts.mind import add_mind
from kgserve.trainer.importing.layouts.movielens import add_movielens
from kgserve.trainer.importing.layouts.recbole import add_recbole
from kgserve.trainer.importing.session import ImportSession
from kgserve.trainer.importing.sources import streams
from kgserve.trainer.importing.sources.files import TABLE_EXTENSIONS
from kgserve.trainer.importing.triples import RDF_FORMATS

DATA_EXTENSIONS = (*TABLE_EXTENSIONS, *RDF_FORMATS, *streams.DECOMPRESSORS, ".xml", ".inter", ".item", ".kg")
DOCUMENTATION_PATTERN = r"(?i)\.|~\$|readme|licen[cs]e"


class Layout(NamedTuple):
    marker_pattern: str  # matches a file that every such directory has
    add_files: Callable[[ImportSession, Path], None]
    unreported_pattern: str | None = None  # matches the files that are read without a report of their own


LAYOUTS = (
    Layout(MARKER, add_dump, "*"),
    Layout("train.txt", add_kgat, "*_list.txt"),
    Layout("*.inter", add_recbole),
    Layout("ratings.csv", add_movielens),
    Layout("ratings.dat", add_movielens),
    Layout("behaviors.tsv", add_mind),
)


def add_directory(session: ImportSession, directory: Path) -> list[str]:
    """Add the files of `directory` that its layout has. Return the paths of its other data files."""
    layout = _find_layout(directory)
    layout.add_files(session, directory)
    read_names = {report.file for report in session.reports}
    return [
        str(path)
        for path in sorted(directory.iterdir())
        if path.suffix.lower() in DATA_EXTENSIONS
        and str(path) not in read_names
        and not re.match(DOCUMENTATION_PATTERN, path.name)
        and not (layout.unreported_pattern and path.match(layout.unreported_pattern))
    ]


def _find_layout(directory: Path) -> Layout:
    for layout in LAYOUTS:
        if directory.is_dir() and any(directory.glob(layout.marker_pattern)):
            return layout
    problem = (
        "has no train.txt (KGAT, KGCL, SELFRec), .inter file (RecBole), behaviors.tsv (MIND), "
        "or ratings.csv or ratings.dat (MovieLens)"
        if directory.is_dir()
        else "is not a directory"
    )
    raise UserError(f"{directory} {problem}. Name your own files with --interactions, --items and --triples.")
