"""Template context of the Experiments page."""

from typing import Any

from kgserve.api.routes.models import list_models
from kgserve.api.schemas.times import to_datetime
from kgserve.api.serving.service import Service
from kgserve.store.online.experiments import SOURCES, list_experiments
from kgserve.store.online.intervals import MIN_USERS_PER_ARM
from kgserve.store.online.results import read_results


async def build_page_context(service: Service, name: str | None) -> dict[str, Any]:
    await service.lists.recorder.flush()
    experiments = await service.storage.call(list_experiments)
    selected = next((entry for entry in experiments if name in (None, entry.name)), None)
    return {
        "experiments": experiments,
        "statuses": {entry.name: service.lists.arms.get_status(entry) for entry in experiments},
        "requested_name": name,
        "not_found": name and not selected,
        "experiment": selected,
        "started_at": selected and to_datetime(selected.started_at).isoformat(),
        "results": await service.storage.call(read_results, selected) if selected else [],
        "models": await list_models(service),
        "sources": SOURCES,
        "min_users_per_arm": MIN_USERS_PER_ARM,
    }
