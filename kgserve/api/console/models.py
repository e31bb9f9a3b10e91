"""Template context of the Models page: the versions, and their paired comparisons."""

from typing import Any, NamedTuple

from kgserve.api.routes.models import ModelList, list_models
from kgserve.api.serving.service import Service
from kgserve.index.format_1_training import get_current_settings
from kgserve.store.comparisons import Comparison

OPPOSITE_VERDICTS = {"better": "worse", "worse": "better", "undecided": "undecided"}


class Standing(NamedTuple):
    """The deciding metric of a comparison, from the side of one of its two versions."""

    verdict: str
    other_version: str
    metric: str
    k: int
    value: float
    other_value: float


async def build_page_context(service: Service, name: str | None) -> dict[str, Any]:
    models = await list_models(service)
    versions = {version.version: version for version in models.versions}
    selected = versions.get(name or models.live or next(iter(versions), ""))
    return {
        "models": models,
        "requested_name": name,
        "not_found": name and not selected,
        "version": selected,
        "settings": get_current_settings(selected.manifest) if selected else {},
        "comparisons": _list_comparisons(models, selected.version) if selected else [],
        "standings": {version_name: _find_standing(models, version_name) for version_name in versions},
    }


def _list_comparisons(models: ModelList, name: str) -> list[Comparison]:
    """Return the comparisons that include `name`: those with the live version first, then newest first."""
    comparisons = [entry for entry in models.comparisons if name in (entry.version, entry.baseline)]
    return sorted(comparisons, key=lambda entry: models.live not in (entry.version, entry.baseline))


def _find_standing(models: ModelList, name: str) -> Standing | None:
    if not (comparisons := _list_comparisons(models, name)):
        return None
    comparison = comparisons[0]
    metric_name, metric = next(iter(comparison.metrics.items()))
    values = metric.value, metric.baseline_value
    if comparison.version == name:
        return Standing(comparison.verdict, comparison.baseline, metric_name, comparison.k, *values)
    verdict = OPPOSITE_VERDICTS[comparison.verdict]
    return Standing(verdict, comparison.version, metric_name, comparison.k, *values[::-1])
