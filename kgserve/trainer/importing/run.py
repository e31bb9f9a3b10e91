"""Run one import: read and validate every source, then store all rows in one step."""

from pathlib import Path

from kgserve.store.bulk.importer import BulkImport
from kgserve.store.database import open_database
from kgserve.store.errors import UserError
from kgserve.store.settings import Settings
from kgserve.trainer.importing.dump import restore_dump
from kgserve.trainer.importing.events.types import validate_event_types
from kgserve.trainer.importing.layouts.directories import add_directory
from kgserve.trainer.importing.options import ImportOptions
from kgserve.trainer.importing.report import FileReport, Report
from kgserve.trainer.importing.session import ImportSession, InputFiles
from kgserve.trainer.options import create_progress_bars


def run_import(
    settings: Settings,
    source: Path | InputFiles,
    options: ImportOptions,
    *,
    dry_run: bool = False,
    sync: bool = False,
    allow_mass_removal: bool = False,
    allow_no_events: bool = False,
) -> Report:
    """Import a directory, or files and table sources. Every row is validated before the first is stored.

    With `allow_no_events`, an interactions table without rows is not an error.
    """
    validate_event_types(options.event_type, options.event_type_mapping, settings.event_types)
    if isinstance(source, Path) and (report := restore_dump(settings, source, dry_run=dry_run)):
        return report
    with (
        open_database(settings) as database,
        BulkImport(
            database, whole_ids=options.whole_ids, timezone=options.timezone, null_id=options.null
        ) as bulk_import,
        create_progress_bars() as progress_bars,
    ):
        task = progress_bars.add_task("Reading", total=None)

        def on_read(report: FileReport) -> None:
            progress_bars.update(task, description=f"Reading {Path(report.file).name}: {report.rows:,} rows")

        session = ImportSession(database, bulk_import, settings, options, on_read)
        unread_files = []
        if isinstance(source, InputFiles):
            session.add_files(source, allow_no_events=allow_no_events)
        else:
            unread_files = add_directory(session, source)
        session.close()
        if sync and not (session.catalogue.items or session.catalogue.change_set.replacements):
            raise UserError("--sync hides the items that an items file lacks. Give one with --items FILE.")
        if sync and session.catalogue.rejected_row_count:
            raise UserError(
                "--sync would hide the items whose rows are bad. Correct the rows, or leave out --sync."
            )
        progress_bars.update(task, description="Checking" if dry_run else "Storing")
        counts = bulk_import.finish(
            dry_run=dry_run,
            sync=sync,
            allow_mass_removal=allow_mass_removal,
            on_progress=lambda completed, total: progress_bars.update(task, completed=completed, total=total),
        )
    return Report(session.reports, counts, dry_run, session.catalogue.change_set.hidden_items, unread_files)
