import numpy as np
import pytest

from kgserve.index.arrays import CsrMatrix
from kgserve.index.candidates.proposals import Proposals, _append_proposals
from kgserve.index.query import Candidates

ROW_COUNT = 500
PRIORITY_DISTRIBUTIONS = {
    "normal": lambda rng: rng.normal(size=ROW_COUNT),
    "heavy tail": lambda rng: rng.standard_cauchy(ROW_COUNT) ** 3,
    "ties": lambda rng: rng.integers(3, size=ROW_COUNT),
    "constant": lambda rng: np.zeros(ROW_COUNT),
}


@pytest.mark.parametrize("limit", [1, 40, 1000])
@pytest.mark.parametrize("distribution", PRIORITY_DISTRIBUTIONS)
def test_appended_rows_are_the_eligible_new_rows_with_the_highest_priorities(distribution, limit):
    rng = np.random.default_rng(0)
    priorities = PRIORITY_DISTRIBUTIONS[distribution](rng).astype(np.float32)
    rows, is_eligible = rng.permutation(ROW_COUNT).astype(np.int32), rng.random(ROW_COUNT) < 0.8
    existing_row, excluded_row = np.argsort(-priorities)[:2]
    _, actual_rows = _append_proposals(
        Candidates.repeat_rows(np.array([existing_row]), 1),
        Proposals(np.array([0]), np.array([ROW_COUNT]), rows, limit, priorities[rows]),
        is_eligible,
        CsrMatrix.from_indices(np.array([0, 1]), np.array([excluded_row])),
        np.zeros(ROW_COUNT, np.bool_),
    )
    allowed_rows = set(np.flatnonzero(is_eligible)) - {existing_row, excluded_row}
    first_row, *appended_rows = actual_rows
    assert first_row == existing_row
    assert len(set(appended_rows) & allowed_rows) == len(appended_rows)
    assert sorted(priorities[appended_rows]) == sorted(priorities[list(allowed_rows)])[-limit:]
