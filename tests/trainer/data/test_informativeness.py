from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp

from kgserve.trainer.data.informativeness import compute_informativeness, count_cooccurrences
from kgserve.trainer.models.attribute_knn import compute_coherence, compute_item_factors, fit_attribute_knn

GENRE_COUNT, YEAR_COUNT, ITEM_COUNT = 4, 25, 100
GENRES = np.arange(ITEM_COUNT) // YEAR_COUNT


def build_data():
    """Each user prefers one genre. The years are unrelated to the genres."""
    generator = np.random.default_rng(0)
    years = generator.permutation(ITEM_COUNT) % YEAR_COUNT
    links = sp.csr_array(
        np.hstack([np.eye(GENRE_COUNT)[GENRES], np.eye(YEAR_COUNT)[years]]), dtype=np.float32
    )
    graph = SimpleNamespace(links=links, relations=np.repeat([1, 2], [GENRE_COUNT, YEAR_COUNT]))
    preferred = generator.integers(GENRE_COUNT, size=400)[:, None] == GENRES
    interactions = generator.random(preferred.shape) < np.where(preferred, 0.3, 0.04)
    return sp.csr_array(interactions, dtype=np.float32), graph


def test_attribute_unrelated_to_preferences_has_low_informativeness():
    interactions, graph = build_data()
    informativeness = compute_informativeness(count_cooccurrences(interactions, graph), graph)
    assert informativeness[:GENRE_COUNT].min() > 0.45
    assert np.median(informativeness[GENRE_COUNT:]) < 0.05


def test_nearest_neighbour_rarely_shares_only_a_rare_attribute():
    interactions, graph = build_data()
    coherence, factors = compute_coherence(interactions, graph), compute_item_factors(interactions, graph)
    (indptr, neighbours, _), _ = fit_attribute_knn(graph.links.T.tocsr(), coherence, factors, 10)
    assert np.mean(GENRES[neighbours[indptr[:-1]]] == GENRES) >= 0.95
