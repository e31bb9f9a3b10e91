import numpy as np
import pytest

from kgserve.index.diversity import rerank_mmr


@pytest.mark.parametrize(("diversity", "expected"), [(0.01, [0, 1, 2]), (0.5, [0, 2, 1]), (1, [0, 2, 3])])
def test_mmr_demotes_similar_items_as_diversity_increases(diversity, expected):
    links = [np.array(codes, np.int64) for codes in ([7], [7], [8], [])]
    assert rerank_mmr(np.array([10.0, 9, 8, 0]), links, 3, diversity) == expected
