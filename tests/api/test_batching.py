import asyncio

import pytest

from kgserve.api.http.errors import Problem
from kgserve.api.serving.batching import Batcher


def test_queued_jobs_share_a_batch_and_get_separate_results():
    batches = []

    async def halve_numbers(numbers):
        batches.append(numbers)
        return [ValueError(n) if n % 2 else n // 2 for n in numbers]

    async def submit_jobs():
        batcher = Batcher(halve_numbers, max_batch_cost=3)
        return await asyncio.gather(*map(batcher.submit, (2, 3, 4, 6)), return_exceptions=True)

    first, odd, *rest = asyncio.run(submit_jobs())
    assert (first, type(odd), rest) == (1, ValueError, [2, 3])
    assert batches == [[2, 3, 4], [6]]


def test_unexpected_error_fails_only_the_job_that_caused_it():
    async def invert_numbers(numbers):
        return [1 / n for n in numbers]

    async def submit_jobs():
        return await asyncio.gather(
            *map(Batcher(invert_numbers, max_batch_cost=9).submit, (2, 0, 4)), return_exceptions=True
        )

    first, failed, last = asyncio.run(submit_jobs())
    assert (first, type(failed), last) == (0.5, ZeroDivisionError, 0.25)


def test_full_queue_rejects_jobs_until_it_is_drained():
    async def echo_jobs(jobs):
        return jobs

    async def overload_batcher():
        batcher = Batcher(echo_jobs, max_batch_cost=2, estimate_cost=len, max_queued_batches=2)
        accepted = [batcher.submit(job) for job in ("a", "bcd")]
        with pytest.raises(Problem) as exception_info:
            batcher.submit("e")
        return exception_info.value.status, await asyncio.gather(*accepted), await batcher.submit("f")

    assert asyncio.run(overload_batcher()) == (503, ["a", "bcd"], "f")
