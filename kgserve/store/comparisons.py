"""Stored paired comparisons of model versions. The trainer computes them, and the server only reads them."""

from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import delete, insert, select

from kgserve.store.database import Database, get_current_time
from kgserve.store.tables import comparisons


class PairedMetric(BaseModel):
    value: float
    baseline_value: float
    interval: tuple[float, float] = Field(description="The 95% interval of `value` minus `baseline_value`.")


class Comparison(BaseModel):
    """The metrics of a version and of a baseline, measured on the same events."""

    version: str
    baseline: str
    events: str = Field(description="Describes the events that both were measured on.")
    k: int
    users: int
    metrics: dict[str, PairedMetric] = Field(description="The first metric decides the verdict.")
    verdict: Literal["better", "worse", "undecided"] = Field(description="Of `version`, against `baseline`.")
    summary: str


def save_comparison(database: Database, comparison: Comparison) -> None:
    """Store `comparison`, replacing any earlier one of the same two versions."""
    names = comparison.version, comparison.baseline
    row = {
        "version": names[0],
        "baseline": names[1],
        "created_at": get_current_time(),
        "result": comparison.model_dump(),
    }
    with database.write() as writer:
        is_same_pair = comparisons.c.version.in_(names), comparisons.c.baseline.in_(names)
        writer.connection.execute(delete(comparisons).where(*is_same_pair))
        writer.connection.execute(insert(comparisons), row)


def list_comparisons(database: Database) -> list[Comparison]:
    """Return the stored comparisons, newest first."""
    with database.connect() as connection:
        results = connection.scalars(select(comparisons.c.result).order_by(comparisons.c.created_at.desc()))
        return [Comparison(**result) for result in results]
