import numpy as np

from kgserve.index.events import Events
from kgserve.index.requests import RankingRequest
from kgserve.trainer.data.splits import split_for_validation
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from tests.trainer.datasets import SyntheticDataset, build_dataset, create_fitter, select_all_pairs

GENRE_COUNT, ITEMS_PER_GENRE = 4, 16


def test_rare_attribute_unrelated_to_taste_does_not_lead_a_list():
    """Each user prefers one genre, and each year has one item of each genre."""
    generator, item_count = np.random.default_rng(0), GENRE_COUNT * ITEMS_PER_GENRE
    years, genres = np.divmod(np.arange(item_count), GENRE_COUNT)
    probabilities = np.where(generator.integers(GENRE_COUNT, size=200)[:, None] == genres, 0.4, 0.08)
    histories = [
        np.flatnonzero(row).tolist() for row in generator.random(probabilities.shape) < probabilities
    ]
    links = [
        link for item in range(item_count) for link in ((item, 1, genres[item]), (item, 2, 100 + years[item]))
    ]
    fitter = create_fitter(data := build_dataset(SyntheticDataset(histories, links, item_count)))
    version = fitter.fit(split_for_validation(data, select_all_pairs(data), 0)).version
    recommender = DatasetRecommender(version, data).recommender
    keys = recommender.catalogue.find_keys(f"i{item}" for item in range(item_count))
    for requests in (
        [RankingRequest("similar", seed_items=[key]) for key in keys],
        [RankingRequest(events=Events.create_visits([key])) for key in keys],
    ):
        first_items = [keys.index(result.items[0]) for result in recommender.recommend_items(requests)]
        assert np.mean(years[first_items] == years) <= 0.05
