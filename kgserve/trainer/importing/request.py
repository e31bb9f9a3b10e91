"""The arguments of one import, from the command line, a [sources.NAME] table or the Python API."""

import dataclasses
import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from kgserve.store.errors import UserError
from kgserve.store.settings import Settings
from kgserve.trainer.importing.columns import parse_flags
from kgserve.trainer.importing.mapping import TableKind
from kgserve.trainer.importing.opening import TableInput
from kgserve.trainer.importing.options import ImportOptions, parse_event_type_flags, parse_unrated_flag
from kgserve.trainer.importing.report import Report
from kgserve.trainer.importing.run import run_import
from kgserve.trainer.importing.session import InputFiles
from kgserve.trainer.importing.sql.connection import connect_read_only, parse_source_url
from kgserve.trainer.importing.sql.queries import Cursor, read_query
from kgserve.trainer.options import create_progress_bars

# flag, with underscores -> field of ImportOptions, where they differ
OPTION_FIELDS = {
    "column": "columns",
    "type": "event_type",
    "map_event_type": "event_type_mapping",
    "format": "format_name",
}
FLAG_ALIASES = {"url": "source_url"} | {field: flag for flag, field in OPTION_FIELDS.items()}


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


PathList = Annotated[list[Path], BeforeValidator(_wrap_in_list)]


class ImportRequest(BaseModel):
    model_config = ConfigDict(frozen=True)

    directory: Path | None = None
    interactions: PathList = []
    items: PathList = []
    triples: PathList = []
    source_url: SecretStr | None = None
    interactions_query: str | None = None
    items_query: str | None = None
    triples_query: str | None = None
    cursor_column: str | None = None
    cursor_overlap_rows: int = Field(default=10_000, ge=1)
    sync: bool = False
    allow_mass_removal: bool = False
    dry_run: bool = False
    options: ImportOptions = ImportOptions()

    @property
    def queries(self) -> dict[str, str]:
        """The queries that are given, by the field of InputFiles that each fills."""
        queries = {
            "items": self.items_query,
            "triples": self.triples_query,
            "interactions": self.interactions_query,
        }
        return {kind: query for kind, query in queries.items() if query is not None}

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        if bool(self.queries) != (self.source_url is not None):
            raise UserError(
                "--source-url must be combined with --interactions-query, --items-query or --triples-query."
            )
        if self.cursor_column and not self.interactions_query:
            raise UserError("cursor_column needs an interactions_query.")
        return self


def normalize_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Key `arguments` by flag name with underscores."""
    names = (name.replace("-", "_") for name in arguments)
    return {
        FLAG_ALIASES.get(name, name): value for name, value in zip(names, arguments.values(), strict=True)
    }


def list_argument_names() -> list[str]:
    option_names = (FLAG_ALIASES.get(field.name, field.name) for field in dataclasses.fields(ImportOptions))
    return [name for name in (*ImportRequest.model_fields, *option_names) if name != "options"]


def parse_request(arguments: Mapping[str, Any]) -> ImportRequest:
    """Validate `arguments`, which are named as the flags of `trainer import`."""
    arguments, valid_names = normalize_arguments(arguments), list_argument_names()
    for name in arguments.keys() - set(valid_names):
        matches = difflib.get_close_matches(name, valid_names, n=1)
        hint = f"Did you mean {matches[0]}?" if matches else f"Valid names: {', '.join(valid_names)}."
        raise UserError(f"Unknown import option {name}. {hint}")
    option_values = {
        OPTION_FIELDS.get(name, name): _parse_option(name, value)
        for name, value in arguments.items()
        if name not in ImportRequest.model_fields and value is not None
    }
    try:
        options = TypeAdapter(ImportOptions).validate_python(option_values)
        return ImportRequest.model_validate({**arguments, "options": options})
    except ValidationError as error:
        # The values stay out of the message, because source_url may hold a password.
        details = "; ".join(f"{item['loc'][0]}: {item['msg']}" for item in error.errors())
        raise UserError(f"Invalid import option {details}.") from None


def _parse_option(name: str, value: Any) -> Any:
    """Parse the options that the command line writes as text. A mapping stands for `KEY=VALUE` flags."""
    if name == "unrated":
        return parse_unrated_flag(",".join(map(str, _wrap_in_list(value))) or "none")
    if name not in ("column", "map_event_type"):
        return value
    if isinstance(value, Mapping):
        value = [f"{key}={each}" for key, values in value.items() for each in _wrap_in_list(values)]
    flags = list(map(str, _wrap_in_list(value)))
    return parse_flags(flags) if name == "column" else parse_event_type_flags(flags)


def read_inputs(
    request: ImportRequest,
    base_directory: Path,
    *,
    other_inputs: InputFiles | None = None,
    cursor: Cursor | None = None,
    allow_no_events: bool = False,
) -> Path | InputFiles:
    """Run the request's queries, and return its directory, or its tables with `other_inputs`.

    A relative SQLite path is resolved against `base_directory`. `cursor` limits the interactions query.
    """
    inputs: dict[str, list[TableInput]] = {
        kind: [*dict.fromkeys(getattr(request, kind)), *tables]
        for kind, tables in (other_inputs or InputFiles())._asdict().items()
    }
    if (request.directory is not None) == (any(inputs.values()) or bool(request.queries)):
        raise UserError(
            "Give either a DIRECTORY; files with --interactions, --items and --triples; "
            "--source-url with queries; or --source NAME."
        )
    if request.source_url:
        url = parse_source_url(request.source_url.get_secret_value(), base_directory)
        with connect_read_only(url) as connection, create_progress_bars() as bars:
            task = bars.add_task("Querying", total=None)

            def on_progress(row_count: int) -> None:
                bars.update(task, description=f"Querying: {row_count:,} rows")

            for kind, query in request.queries.items():
                is_events = kind == TableKind.INTERACTIONS
                source = read_query(
                    connection, f"{kind} query", query, cursor if is_events else None, on_progress
                )
                if next(source.read_frames(), None) is None and not (is_events and allow_no_events):
                    raise UserError(f"The {kind} query returned no rows, so nothing was imported.")
                inputs[kind].append(source)
    return request.directory or InputFiles(**inputs)


def run_request(
    settings: Settings, request: ImportRequest, inputs: Path | InputFiles, *, allow_no_events: bool = False
) -> Report:
    return run_import(
        settings,
        inputs,
        request.options,
        dry_run=request.dry_run,
        sync=request.sync,
        allow_mass_removal=request.allow_mass_removal,
        allow_no_events=allow_no_events,
    )
