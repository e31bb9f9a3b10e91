"""An evaluation as one self-contained HTML page without scripts."""

from pathlib import Path
from typing import Any

from kgserve.index.manifest import Manifest
from kgserve.pages.templating import get_template_environment
from kgserve.store.errors import UserError


def write_report(path: Path, evaluation: dict[str, Any], manifest: Manifest, database_label: str) -> None:
    page = (
        get_template_environment(__package__)
        .get_template("replay.html" if "timeline" in evaluation else "report.html")
        .render(result=evaluation, manifest=manifest, database_label=database_label)
    )
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Give --report another path.") from error
