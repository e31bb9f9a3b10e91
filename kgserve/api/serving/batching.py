"""Dynamic batching: one call processes the jobs of all queued requests."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from kgserve.api.http.errors import OverloadProblem, convert_to_problem

Job = TypeVar("Job")
Result = TypeVar("Result")

BACKLOG_PAUSE_RATIO = 0.2  # of the previous batch's CPU time


class QueuedJob(NamedTuple, Generic[Job, Result]):
    job: Job
    future: asyncio.Future[Result]
    cost: int


class Batcher(Generic[Job, Result]):
    """Calls `process_batch` on the queued jobs, one batch at a time, without a batching delay.

    A batch starts after its jobs were submitted, so it sees every write that was acknowledged before them.

    Args:
        process_batch: Returns a result or an exception for each job.
        max_batch_cost: A batch is full when the sum of its jobs' costs reaches this value.
        estimate_cost: Returns the cost of one job.
        max_queued_batches: While this many full batches are queued, `submit` raises `OverloadProblem`.
        idle_iterations: A batch starts after this many event loop iterations without a new job. Set it to
            the number of iterations that a request takes from its socket, or a previous batcher, to this one.
    """

    def __init__(
        self,
        process_batch: Callable[[list[Job]], Awaitable[Sequence[Result | Exception]]],
        max_batch_cost: int,
        estimate_cost: Callable[[Job], int] = lambda _: 1,
        max_queued_batches: int = 64,
        idle_iterations: int = 1,
    ) -> None:
        self._process_batch, self._estimate_cost = process_batch, estimate_cost
        self._max_batch_cost, self._max_queued_cost = max_batch_cost, max_queued_batches * max_batch_cost
        self._idle_iterations = idle_iterations
        self._queue: deque[QueuedJob[Job, Result]] = deque()
        self._queued_cost = 0
        self._drain_task: asyncio.Task[None] | None = None

    def submit(self, job: Job) -> asyncio.Future[Result]:
        if self._queued_cost >= self._max_queued_cost:
            raise OverloadProblem
        loop = asyncio.get_running_loop()
        entry: QueuedJob[Job, Result] = QueuedJob(job, loop.create_future(), self._estimate_cost(job))
        self._queue.append(entry)
        self._queued_cost += entry.cost
        if self._drain_task is None:
            self._drain_task = loop.create_task(self._drain_queue())
        return entry.future

    async def _drain_queue(self) -> None:
        while self._queue:
            await self._collect_jobs()
            start_time = time.thread_time()
            await self._run_batch(self._dequeue_batch())
            # Yield so that responses are sent and new requests join the next batch. The event loop accepts
            # one connection per iteration, so under a backlog it needs many iterations to shed the excess.
            has_backlog = self._queued_cost >= self._max_batch_cost
            await asyncio.sleep(BACKLOG_PAUSE_RATIO * (time.thread_time() - start_time) if has_backlog else 0)
        self._drain_task = None

    async def _collect_jobs(self) -> None:
        """Yield until the batch is full or the queue stops growing. An idle iteration takes microseconds."""
        idle_count = 0
        while idle_count < self._idle_iterations and self._queued_cost < self._max_batch_cost:
            previous_length = len(self._queue)
            await asyncio.sleep(0)
            idle_count = idle_count + 1 if len(self._queue) == previous_length else 0

    def _dequeue_batch(self) -> list[QueuedJob[Job, Result]]:
        batch: list[QueuedJob[Job, Result]] = []
        batch_cost = 0
        while self._queue and batch_cost < self._max_batch_cost:
            batch.append(self._queue.popleft())
            batch_cost += batch[-1].cost
        self._queued_cost -= batch_cost
        return batch

    async def _run_batch(self, batch: list[QueuedJob[Job, Result]]) -> None:
        try:
            results = await self._process_batch([entry.job for entry in batch])
        except Exception as error:
            if len(batch) > 1 and not convert_to_problem(error):
                for entry in batch:  # retry each job alone, so that an unexpected error fails only one
                    await self._run_batch([entry])
                return
            results = [error] * len(batch)
        for entry, result in zip(batch, results, strict=True):
            _resolve_future(entry.future, result)


def _resolve_future(future: asyncio.Future[Result], result: Result | Exception) -> None:
    if future.cancelled():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)
