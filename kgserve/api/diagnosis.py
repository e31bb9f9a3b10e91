"""The checks of `kgserve doctor`. A failure must be fixed; a warning costs speed or freshness."""

import asyncio
import secrets
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from importlib import metadata
from typing import Literal, NamedTuple

from redis.exceptions import ResponseError

from kgserve.api.gpu_diagnosis import check_gpu
from kgserve.api.serving.redis_client import REDIS_ERRORS, RedisClient, connect_redis
from kgserve.store import registry, schema
from kgserve.store.backup_staging import remove_abandoned_backup
from kgserve.store.database import Database, check_writable
from kgserve.store.database_url import build_database_url
from kgserve.store.errors import ConflictError
from kgserve.store.event_settings import describe_differences, merge_event_settings, read_event_settings
from kgserve.store.model_store import ModelStore
from kgserve.store.online.experiments import get_running_experiment
from kgserve.store.runs import read_training_status
from kgserve.store.settings import Settings

Status = Literal["ok", "warning", "failed"]
Result = tuple[Status, str]

WRITE_TIMEOUT_SECONDS = 15
REDIS_TIMEOUT_SECONDS = 5
REDIS_PROBE_KEY_COUNT = 32  # enough to reach every shard of a cluster


class Finding(NamedTuple):
    check: str
    status: Status
    detail: str


def run_checks(settings: Settings) -> Iterator[Finding]:
    with Database(build_database_url(settings)) as database:
        yield from _run_database_checks(database, settings)
    yield _run_check("cache", _check_cache, settings)
    yield _run_check("model store", _check_model_store, settings)
    yield _run_check("faiss", _check_faiss)
    yield _run_check("gpu", check_gpu)


def _run_database_checks(database: Database, settings: Settings) -> Iterator[Finding]:
    """Stop at the first failure that makes the later checks meaningless."""
    if database.embedded and not database.path.exists():
        yield Finding("database", "warning", f"There is none yet; the first import creates {database.path}.")
        return
    yield (finding := _run_check("database", _check_database, database))
    if finding.status == "failed":
        return
    yield (finding := _run_check("schema", _check_schema, database))
    if finding.status != "ok":
        return
    yield (finding := _run_check("write", _check_write, database))
    if finding.status == "ok":
        yield _run_check("lock", _check_lock, database)
        yield _run_check("training", _check_training, database)
    yield _run_check("event settings", _check_event_settings, database, settings)
    yield _run_check("live model", _check_live_model, database, settings)
    yield _run_check("versions", _check_versions, database, settings)
    yield _run_check("experiment", _check_experiment, database, settings)


def _run_check(name: str, check: Callable[..., Result], *arguments: object) -> Finding:
    try:
        return Finding(name, *check(*arguments))
    except Exception as error:  # one failed check must not hide the results of the others
        return Finding(name, "failed", str(error).partition("\n")[0])


def _check_database(database: Database) -> Result:
    with database.connect() as connection:
        version = ".".join(map(str, connection.dialect.server_version_info or ()))
        if database.embedded:
            remove_abandoned_backup(database.path)
            if (damage := connection.exec_driver_sql("PRAGMA quick_check(1)").scalar()) != "ok":
                return "failed", f"{database.label} is damaged ({damage}). Restore a backup."
            return "ok", f"SQLite {version} at {database.label}"
        if connection.exec_driver_sql("SHOW fsync").scalar() == "off":
            return "warning", "fsync is off, so a power failure can lose acknowledged events. Turn it on."
        return "ok", f"PostgreSQL {version} at {database.label}"


def _check_schema(database: Database) -> Result:
    with database.connect() as connection:
        revision = schema.read_revision(connection)
    if revision == schema.HEAD:
        return "ok", f"revision {revision}"
    if revision is None:
        return "warning", "The database is empty; `kgserve migrate` or the first start creates the tables."
    return "failed", f"The database has revision {revision}, not {schema.HEAD}. Run `kgserve migrate`."


def _check_write(database: Database) -> Result:
    future: Future[None] = Future()

    def write_probe() -> None:
        try:
            check_writable(database)
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    # A daemon thread, because a wait for the writer lock cannot be cancelled.
    threading.Thread(target=write_probe, daemon=True).start()
    try:
        future.result(WRITE_TIMEOUT_SECONDS)
    except TimeoutError:
        return "failed", f"Another process has held the writer lock for {WRITE_TIMEOUT_SECONDS} s. Stop it."
    return "ok", "A test write was committed."


def _check_lock(database: Database) -> Result:
    with database.lock("doctor"):
        with suppress(ConflictError), database.lock("doctor"):
            return "failed", f"Two sessions of {database.label} hold one lock, so trainings could overlap."
        check_writable(database)  # a commit verifies the lock
    return "ok", "A second session cannot take a held lock."


def _check_event_settings(database: Database, settings: Settings) -> Result:
    with database.connect() as connection:
        stored = read_event_settings(connection)
    if differences := describe_differences(stored, merge_event_settings(settings, stored)):
        return "warning", f"{'; '.join(differences)}. A server or training started here replaces the former."
    return "ok", "This configuration agrees with the database."


def _check_live_model(database: Database, settings: Settings) -> Result:
    from kgserve.index.version_files import load_version

    if (name := registry.find_live_version(database)) is None:
        return "warning", "There is none, so every list is of popular items. Run `trainer train`."
    return "ok", f"{name}, {len(ModelStore(settings).open(name, load_version).item_ids):,} items"


def _check_versions(database: Database, settings: Settings) -> Result:
    store, records = ModelStore(settings), registry.list_versions(database)
    if missing_names := [record.name for record in records if not store.exists(record.name)]:
        return "warning", f"{store.address} lacks {', '.join(missing_names)}, which cannot be made live."
    return "ok", f"{len(records)} registered, and none is missing from the model store."


def _check_experiment(database: Database, settings: Settings) -> Result:
    from kgserve.index.version_files import load_version

    if (experiment := get_running_experiment(database)) is None:
        return "ok", "None is running."
    for name in filter(None, {arm.version for arm in experiment.arms}):
        ModelStore(settings).open(name, load_version)
    return "ok", f"{experiment.name} is running, and its versions load."


def _check_training(database: Database) -> Result:
    active_run, last_run, schedule_paused = read_training_status(database)
    warnings = [registry.SCHEDULE_PAUSED_MESSAGE] * schedule_paused
    if last_run and last_run.status in ("failed", "rejected"):
        outcome = "failed" if last_run.status == "failed" else "made a version that was not promoted"
        warnings.append(f"The last run {outcome}: {last_run.message}")
    summary = (
        f"The last run {last_run.status} {last_run.version}." if last_run else "No run has finished yet."
    )
    details = ["A training is running."] * bool(active_run) + (warnings or [summary])
    return "warning" if warnings else "ok", " ".join(details)


def _check_cache(settings: Settings) -> Result:
    if not settings.cache_ttl or not settings.redis_url:
        return "ok", "in each process" if settings.cache_ttl else "off"
    try:
        return asyncio.run(asyncio.wait_for(_check_redis(settings.redis_url), REDIS_TIMEOUT_SECONDS))
    except REDIS_ERRORS as error:
        cause = str(error).rstrip(".") or f"no answer in {REDIS_TIMEOUT_SECONDS} s"
        return "failed", f"Redis is not available, so nothing is cached: {cause}. Check KGSERVE_REDIS_URL."


async def _check_redis(url: str) -> Result:
    keys = [f"kgserve:probe:{secrets.token_hex(8)}".encode() for _ in range(REDIS_PROBE_KEY_COUNT)]
    client = await connect_redis(url)
    try:
        if errors := await client.write_values(dict.fromkeys(keys, b"probe"), REDIS_TIMEOUT_SECONDS):
            return "failed", (
                f"Redis rejects writes, so nothing is cached: {str(errors[0]).rstrip('.')}. "
                "Point KGSERVE_REDIS_URL at a primary whose maxmemory-policy is volatile-lru."
            )
        if set(await client.read_values(keys)) != {b"probe"}:
            return "failed", "Redis did not return the entries that it had just stored. Raise its maxmemory."
        return await _check_redis_memory(client)
    finally:
        await client.close()


async def _check_redis_memory(client: RedisClient) -> Result:
    with suppress(ResponseError):  # an ACL or a proxy may forbid INFO
        info = await client.redis.info("memory")
        if not info.get("maxmemory") or info.get("maxmemory_policy") == "noeviction":
            return "warning", "Redis evicts nothing. Set maxmemory, and maxmemory-policy volatile-lru."
    return "ok", f"Redis ({client.mode}) stored and returned a test entry."


def _check_model_store(settings: Settings) -> Result:
    store = ModelStore(settings)
    store.check_access()
    return "ok", store.address


def _check_faiss() -> Result:
    builds = sorted(
        {package.name for package in metadata.distributions() if package.name.startswith("faiss")}
    )
    if len(builds) > 1:
        return "failed", f"{' and '.join(builds)} overwrite each other. Uninstall both, then install one."
    import faiss

    return "ok", f"{' '.join(builds)} {faiss.__version__}, {faiss.get_num_gpus()} GPUs"
