"""Serving lists: the placement, the experiment arm, the cache, and batched ranking."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Sequence
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import orjson

from kgserve.api.http import metrics
from kgserve.api.http.errors import Problem
from kgserve.api.serving.arms import Arm, Arms, Assignment
from kgserve.api.serving.batching import Batcher
from kgserve.api.serving.cache import LARGEST_ENTRY, open_cache
from kgserve.api.serving.histories import HistoryReader
from kgserve.api.serving.list_requests import (
    ListRequest,
    append_visits,
    apply_placement,
    build_next_cursor,
    resolve_list_rules,
    resolve_request,
)
from kgserve.api.serving.loaded_model import LoadedModel
from kgserve.api.serving.model_manager import ModelManager
from kgserve.api.serving.placement_cache import PlacementCache
from kgserve.api.serving.recording import ListRecorder
from kgserve.api.serving.rendering import render_items
from kgserve.api.serving.storage import Storage
from kgserve.index.events import NO_EVENTS, Events
from kgserve.index.pages import Section, rank_page
from kgserve.index.requests import RankingRequest, RankingResult
from kgserve.service.list_rules import ResolvedRules
from kgserve.store.online.served import FALLBACK, ServedList
from kgserve.store.serving import User
from kgserve.store.settings import Settings

MAX_BATCH_COST = 2_400  # about 32 plain lists; a larger batch adds latency and no throughput
SHARED_SOURCES = ("popular", "trending", "latest")  # ranked alike for all users, with no model version
CACHED_SOURCES = ("personal", "similar", "together")  # the others change with time and other users' events


class RankingJob(NamedTuple):
    request: ListRequest
    arm: Arm
    assignment: Assignment | None = None

    @property
    def is_external(self) -> bool:
        return self.assignment is not None and self.assignment.arm.kind == "external"


Page = Sequence[RankingJob]
"""The lists of one HTTP request. They have the same user and history, and share no product."""


class RenderedResponse(NamedTuple):
    source: str
    json: bytes  # the list's object, without its request id


class _ResolvedJob(NamedTuple):
    job: RankingJob
    rules: ResolvedRules
    time: float  # read before ranking, so that a list is never cached for a later time than its own
    request: RankingRequest


EXTERNAL = RenderedResponse(
    "external", b'{"model_version":null,"source":"external","next_cursor":null,"items":[]}'
)


class RecommendationService:
    def __init__(self, settings: Settings, storage: Storage, models: ModelManager) -> None:
        self.cache = open_cache(settings)
        self.arms, self.recorder = Arms(storage, models), ListRecorder(settings, storage)
        self._history_reader = HistoryReader(storage)
        self.placements = PlacementCache(storage)
        self._batcher = Batcher(self._process_pages, MAX_BATCH_COST, _estimate_page_cost, idle_iterations=5)
        self._package_version = version("kgserve")

    async def create_job(self, request: ListRequest) -> RankingJob:
        """Apply the request's placement, or that of the user's arm, and select the model."""
        name, assignment = request.options.placement, None
        if name:
            assignment = self.arms.assign_arm(request.user_id, None, name)
            name = (assignment and assignment.arm.placement) or name
            if not (placement := await self.placements.find_placement(name, request.revision)):
                raise request.build_problem("placement", f"{name!r} does not exist")
            request = apply_placement(request, placement, time.time())
        assignment = assignment or self.arms.assign_arm(request.user_id, request.source)
        return RankingJob(request, self.arms.resolve_arm(assignment, request.source), assignment)

    async def serve_list(self, job: RankingJob) -> bytes:
        return self._complete_response(job, EXTERNAL if job.is_external else await self.get_list(job))

    async def serve_page(self, jobs: Page) -> list[bytes]:
        """A page is not cached, because each section depends on all the others."""
        ranked_jobs = [job for job in jobs if not job.is_external]
        for model in {job.arm.model for job in ranked_jobs}:
            await model.sync_catalogue(jobs[0].request.revision)
        responses = iter(await self._batcher.submit(ranked_jobs) if ranked_jobs else ())
        return [
            self._complete_response(job, EXTERNAL if job.is_external else next(responses)) for job in jobs
        ]

    async def get_list(self, job: RankingJob) -> RenderedResponse:
        """Return the cached list or rank a new one, without recording it as served."""
        await job.arm.model.sync_catalogue(job.request.revision)
        if self.cache and _is_cacheable(job):
            cached = await self.cache.get(
                self._build_cache_key(job, *_resolve_rules(job), job.request.revision.sequence)
            )
            (metrics.CACHE_HITS if cached else metrics.CACHE_MISSES).inc()
            if cached:
                return RenderedResponse(job.arm.source, cached)
        return (await self._batcher.submit([job]))[0]

    def _complete_response(self, job: RankingJob, response: RenderedResponse) -> bytes:
        """Record the list as served, and add the fields that are not cached."""
        request, assignment = job.request, job.assignment
        self._record_list(job, response.source)
        # These names have no character that JSON escapes.
        prefix = f'{{"request_id":"{request.request_id}",'
        if request.placement:
            prefix += f'"placement":"{request.placement.name}",'
        if assignment:
            prefix += f'"experiment":"{assignment.experiment}","arm":"{assignment.arm.name}",'
        return prefix.encode() + response.json[1:]

    def _record_list(self, job: RankingJob, source: str) -> None:
        metrics.get_list_counter(source).inc()
        request, (model, requested_source), assignment = job
        has_version = requested_source not in SHARED_SOURCES and source != EXTERNAL.source
        version = model.name if has_version and model.name else ""
        if source == "popular" != requested_source:
            source = FALLBACK
        experiment, arm = (assignment.experiment, assignment.arm.name) if assignment else (None, None)
        placement = request.placement.name if request.placement else None
        self.recorder.add_list(
            ServedList(request.request_id, request.user_id, version, source, experiment, arm, placement)
        )

    def _build_cache_key(
        self, job: RankingJob, rules: ResolvedRules, now: float, sequence: int | None = None
    ) -> bytes:
        request, (model, source), _ = job
        filter_revision = rules.get_revision(model.recommender.catalogue, now)
        event_bucket = model.get_event_bucket(sequence) if source == "personal" else None
        state = (
            self._package_version,
            model.settings_key,
            model.name,
            filter_revision,
            request.user,
            event_bucket,
        )
        options = request.options.canonical, request.placement and request.placement.filter_key
        query = (source, request.user_id, request.item_ids, request.history, options)
        digest = hashlib.blake2b(repr((state, query)).encode(), digest_size=16)
        return f"kgserve:{digest.hexdigest()}".encode()

    async def _process_pages(self, pages: list[Page]) -> list[list[RenderedResponse] | Exception]:
        jobs = [job for page in pages for job in page]
        users = {job.request.user for job in jobs if job.request.user}
        histories = await self._history_reader.read_histories(users)
        max_type = int(np.concatenate([[0], *(events.types for events in histories.values())]).max())
        models, revision = {job.arm.model for job in jobs}, jobs[-1].request.revision
        for model in models:
            await model.sync_events(revision, max_type)
        while updating_model := next((model for model in models if model.is_updating), None):
            await updating_model.sync_catalogue(revision)
        # Nothing is awaited after this line, so every list comes from one state of its catalogue.
        responses: dict[int, list[RenderedResponse] | Exception] = {}
        single_lists: dict[LoadedModel, dict[int, _ResolvedJob]] = defaultdict(dict)
        for index, page in enumerate(pages):
            try:
                resolved_jobs = _resolve_page(page, histories)
            except Problem as problem:
                responses[index] = problem
                continue
            job, first = page[0], resolved_jobs[0]
            if job.request.candidate_ids is not None:
                recommender = job.arm.model.recommender
                item_keys = recommender.catalogue.find_keys(dict.fromkeys(job.request.candidate_ids))
                responses[index] = [_render_response(first, recommender.rank_items(first.request, item_keys))]
            elif len(page) > 1 or job.arm.source == "item_based":
                sections = [Section(each.job.arm.model.recommender, each.request) for each in resolved_jobs]
                responses[index] = list(map(_render_response, resolved_jobs, rank_page(sections)))
            else:
                single_lists[job.arm.model][index] = first
        for model, batch in single_lists.items():
            results = model.recommender.recommend_items([resolved.request for resolved in batch.values()])
            for (index, resolved), result in zip(batch.items(), results, strict=True):
                responses[index] = [response := _render_response(resolved, result)]
                self._cache_response(resolved, response)
        return [responses[index] for index in range(len(pages))]

    def _cache_response(self, resolved: _ResolvedJob, response: RenderedResponse) -> None:
        job, (source, json) = resolved.job, response
        if self.cache and _is_cacheable(job) and source != "popular" and len(json) <= LARGEST_ENTRY:
            # The key is built again because the catalogue may have changed while the job was queued.
            # The concatenation copies the bytes without orjson's spare capacity.
            self.cache.put(self._build_cache_key(job, resolved.rules, resolved.time), json[:1] + json[1:])


def _resolve_rules(job: RankingJob) -> tuple[ResolvedRules, float]:
    recommender = job.arm.model.recommender
    now = recommender.clock()
    return resolve_list_rules(job.request, recommender.catalogue, now), now


def _resolve_page(page: Page, histories: dict[User, Events]) -> list[_ResolvedJob]:
    user, history = page[0].request.user, page[0].request.history
    stored_events = histories[user] if user else NO_EVENTS
    events = append_visits(stored_events, history, page[0].arm.model.recommender.catalogue)
    resolved_jobs = []
    for job in page:
        (rules, now), catalogue = _resolve_rules(job), job.arm.model.recommender.catalogue
        request = resolve_request(job.request, job.arm.source, events, rules, catalogue)
        resolved_jobs.append(_ResolvedJob(job, rules, now, request))
    return resolved_jobs


def _render_response(resolved: _ResolvedJob, result: RankingResult) -> RenderedResponse:
    request, model = resolved.job.request, resolved.job.arm.model
    catalogue = model.recommender.catalogue
    unknown_ids = [
        item_id for item_id in dict.fromkeys(request.candidate_ids or ()) if item_id not in catalogue.keys
    ]
    body = {
        "model_version": model.name,
        "source": result.source,
        "next_cursor": build_next_cursor(request, result.items) if result.has_more else None,
        "items": render_items(result, catalogue, unknown_ids, resolved.rules.fields),
    }
    if (key := result.seed_item) is not None:
        body |= {"item_id": catalogue.item_ids[key], "item_title": catalogue.titles[key]}
    return RenderedResponse(result.source, orjson.dumps(body))


def _estimate_page_cost(page: Page) -> int:
    return sum(map(_estimate_cost, page))


def _estimate_cost(job: RankingJob) -> int:
    """Estimate a job's time, in units of one additional item in a plain list."""
    request, options = job.request, job.request.options
    item_count = options.k if request.candidate_ids is None else len(request.candidate_ids)
    item_cost = 1 + 8 * options.explain + 10 * bool(options.diversity)
    retrieval_count = 1 + len(options.boost) + len(options.interests) + 2 * len(options.max_items_per)
    id_count = len(request.item_ids) + len(request.history)
    return 55 * retrieval_count + item_count * (item_cost + len(options.fields)) + id_count // 4


def _is_cacheable(job: RankingJob) -> bool:
    request, (model, source), _ = job
    if source not in CACHED_SOURCES or request.candidate_ids is not None:
        return False
    return bool(model.name and (request.user or request.item_ids or request.history))
