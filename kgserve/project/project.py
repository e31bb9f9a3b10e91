"""The methods of the Python API. Each calls the code of the matching `trainer` command."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self

import polars as pl

from kgserve.project.dataframes import Id, TableLike, convert_ids, convert_table
from kgserve.project.lists import ListBuilder, check_list_length
from kgserve.store import registry
from kgserve.store.database import Database, open_database, read_state
from kgserve.store.errors import UserError
from kgserve.store.settings import Settings, load_settings
from kgserve.trainer.commands.train import run_training_with_progress, show_stages
from kgserve.trainer.exporting.batch_recommender import (
    BLOCK_USERS,
    BatchRecommender,
    ProgressCallback,
    UserBlock,
)
from kgserve.trainer.exporting.lists import iter_recommendation_frames
from kgserve.trainer.importing.opening import TableInput
from kgserve.trainer.importing.report import Report
from kgserve.trainer.importing.request import parse_request, read_inputs, run_request
from kgserve.trainer.importing.session import InputFiles
from kgserve.trainer.options import create_progress_bars

Device = Literal["auto", "cpu", "cuda"]
Tables = TableLike | Sequence[TableLike] | None


def open_project(home_directory: str | PathLike[str] | None = None) -> "Project":
    """Open or create the project in `home_directory`, which defaults as the commands' --home does."""
    return Project(load_settings(home=home_directory))


class Project:
    """A database and its model versions. Invalid data or arguments raise `kgserve.UserError`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings.model_copy(update={"home": settings.home.absolute()})
        self._database: Database | None = open_database(self.settings)
        self._cached_recommender: tuple[object, BatchRecommender] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the database connections. Everything is already stored."""
        if self._database:
            self._database.close()
        self._database = self._cached_recommender = None

    def _get_database(self) -> Database:
        """Raise UserError if the project is closed."""
        if self._database is None:
            raise UserError("The project is closed. Open it again with kgserve.open_project.")
        return self._database

    def import_data(
        self, interactions: Tables = None, items: Tables = None, triples: Tables = None, **options: Any
    ) -> Report:
        """Import DataFrames or files atomically, as `trainer import` does, and return its report.

        `options` are that command's flags with underscores, such as `sync=True`, `timezone="Asia/Tokyo"`,
        `column={"user_id": "buyer"}`, `directory=...` or `source_url=...`.
        """
        self._get_database()
        tables = {"interactions": interactions, "items": items, "triples": triples}
        inputs = InputFiles(*(_convert_tables(name, argument) for name, argument in tables.items()))
        request = parse_request(options)
        return run_request(self.settings, request, read_inputs(request, Path(), other_inputs=inputs))

    def train_model(
        self,
        model: Literal["kgcr", "kgcl", "paths"] | None = None,
        *,
        recipe: Literal["tuned", "paper"] | None = None,
        settings: Mapping[str, Any] | None = None,
        promote: bool = True,
        force: bool = False,
        warm: bool = False,
        device: Device = "auto",
        seed: int = 0,
    ) -> dict[str, Any]:
        """Train and publish a version, and return what `trainer train --json` prints.

        `settings` are those of --set. The version goes live if `promote` is true and it passes the promotion
        check, which `force` skips.
        """
        from kgserve.trainer.models.registry import resolve_aliases
        from kgserve.trainer.training.settings import collect_settings, resolve_config

        explicit_settings = collect_settings(self.settings, model, recipe, False, [])
        config = resolve_config(
            self._get_database(), explicit_settings | resolve_aliases(dict(settings or {}))
        )
        return run_training_with_progress(
            self._get_database(),
            self.settings,
            config,
            device,
            seed=seed,
            warm=warm,
            force=force,
            promote=promote,
        )

    def recommend_items(
        self,
        user_ids: Id | Iterable[Id] | None = None,
        k: int = 10,
        *,
        version: str | None = None,
        **options: Any,
    ) -> pl.DataFrame:
        """Return the server's lists, as user_id, rank, item_id, score and source.

        `user_ids` defaults to all users, and an unknown one gets popular items. `version` defaults to the
        live one. `options` are those of the HTTP API's lists, such as `filter="genre:Drama"`.
        """
        check_list_length(k)
        batch = self._get_recommender(version)
        if user_ids is not None:
            batch = batch.select_users(convert_ids("user_ids", user_ids))
        builder = ListBuilder(batch.recommender, k, options)

        def build_frame(block: UserBlock) -> pl.DataFrame:
            requests = [
                builder.base_request._replace(events=block.events.get_user_events(index), user_key=key)
                for index, key in enumerate(block.keys.tolist())
            ]
            return builder.build_frame(batch.user_ids[block.indices], requests)

        with _show_progress("Recommending", len(batch.user_ids)) as on_progress:
            if options:
                return pl.concat(batch.map_blocks(build_frame, on_progress), how="vertical_relaxed")
            return pl.concat(iter_recommendation_frames(batch, k, on_progress))

    def get_similar_items(
        self, item_ids: Id | Iterable[Id], k: int = 10, *, version: str | None = None, **options: Any
    ) -> pl.DataFrame:
        """Return the server's similar items, as source_item_id, rank, item_id, score and source."""
        check_list_length(k)
        recommender = self._get_recommender(version).recommender
        builder, find_keys = ListBuilder(recommender, k, options), recommender.catalogue.find_keys
        source_ids = pl.Series("source_item_id", convert_ids("item_ids", item_ids), pl.String)
        if unknown_ids := [item_id for item_id in source_ids if not find_keys([item_id])]:
            raise UserError(f"item_ids has {len(unknown_ids):,} unknown ids, such as {unknown_ids[0]!r}.")
        frames = []
        with _show_progress("Finding similar items", len(source_ids)) as on_progress:
            for start in range(0, len(source_ids), BLOCK_USERS) or [0]:
                block_ids = source_ids[start : start + BLOCK_USERS]
                requests = [
                    builder.base_request._replace(source="similar", seed_items=[key])
                    for key in find_keys(block_ids)
                ]
                frames.append(builder.build_frame(block_ids, requests))
                on_progress(start, len(source_ids))
        return pl.concat(frames, how="vertical_relaxed")

    def evaluate_model(
        self,
        test: TableLike | None = None,
        *,
        k: int = 20,
        version: str | None = None,
        baselines: bool = False,
        device: Device = "auto",
    ) -> dict[str, Any]:
        """Return what `trainer evaluate --json` prints. `test` has events that were not imported."""
        from kgserve.trainer.training.evaluation_run import run_evaluation

        check_list_length(k)
        with show_stages() as report_progress:
            result, _ = run_evaluation(
                self._get_database(),
                self.settings,
                report_progress,
                name=version,
                test=None if test is None else convert_table("test", test),
                k=k,
                baselines=baselines,
                device=device,
            )
        return result

    def _get_recommender(self, version: str | None) -> BatchRecommender:
        """Return the last recommender, unless any process has since changed the data or the live version."""
        version = version or registry.find_live_version(self._get_database())
        if version is None:
            raise UserError("No version is live. Call train_model, or pass version=NAME.")
        cache_key = version, read_state(self._get_database())
        if self._cached_recommender is None or self._cached_recommender[0] != cache_key:
            self._cached_recommender = (
                cache_key,
                BatchRecommender(self._get_database(), self.settings, version),
            )
        return self._cached_recommender[1]


def _convert_tables(name: str, tables: Tables) -> list[TableInput]:
    if isinstance(tables, list | tuple):
        return [convert_table(f"{name}[{index}]", table) for index, table in enumerate(tables)]
    return [] if tables is None else [convert_table(name, tables)]


@contextmanager
def _show_progress(description: str, list_count: int) -> Iterator[ProgressCallback]:
    """One block of lists needs no progress bar."""
    if list_count <= BLOCK_USERS:
        yield lambda completed, total: None
        return
    with create_progress_bars() as bars:
        task = bars.add_task(description, total=list_count)
        yield lambda completed, total: bars.update(task, completed=completed)
