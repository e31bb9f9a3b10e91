"""The compiled pipeline against the formula in plain NumPy, on a catalogue large enough for FAISS."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.special import expit

from kgserve.index.eligibility.eligible_items import EligibleItems
from kgserve.index.events import EventBatch, Events
from kgserve.index.manifest import SearchConfig
from kgserve.index.requests import RankingRequest
from kgserve.index.version_files import load_version, save_version
from kgserve.trainer.training.calibration import add_index
from tests.index.harness import build_changes, build_events, create_recommender
from tests.synthetic import make_version

ITEM_COUNT = 5000
LINKS = {row: [("genre", f"g{row // 100}"), ("author", f"a{row // 7}")] for row in range(ITEM_COUNT)}


def generate_histories(count, seed):
    random = np.random.default_rng(seed)
    first_items = random.integers(ITEM_COUNT, size=count)
    return [np.unique((start + random.integers(150, size=8)) % ITEM_COUNT) for start in first_items]


def build_visits(histories):
    return EventBatch.from_users([Events.create_visits(history) for history in histories])


def recommend(recommender, history, k=20, **options):
    return recommender.recommend_items(
        [RankingRequest(events=Events.create_visits(history), k=k, **options)]
    )[0]


@pytest.fixture(scope="module")
def version_directory(tmp_path_factory):
    version = make_version(
        list(map(str, LINKS)),
        {str(row): links for row, links in LINKS.items()},
        [list(map(str, history)) for history in generate_histories(6000, 0)],
        orders=[["1", "4000"]] * 3,
        catalogue_revision=1,
    )
    save_version(add_index(version), directory := tmp_path_factory.mktemp("version"))
    return directory


@pytest.fixture
def recommender(version_directory):
    return create_recommender(load_version(version_directory), LINKS)


def compute_reference_components(version, history):
    """Return [items, (cf, attribute, paths)] for the dense vector `history` of item weights."""
    items, formula, attributes = version.items, version.manifest.formula, version.attributes
    weights = version.manifest.lists["personal"].weights
    indptr = np.append(items.link_spans[:, 0], len(version.links))
    links = sp.csr_array((np.ones(len(version.links)), version.links, indptr))

    u_cf = history @ items.cf_input
    frequencies = (history * items.link_weight) @ links[:, : len(attributes.embeddings)]
    u, i = frequencies @ attributes.embeddings, items.attribute
    g, s = i @ u * formula.attribute_length / np.linalg.norm(u), i @ version.mean_user
    cf = items.cf @ u_cf * formula.cf_length / np.linalg.norm(u_cf) + items.bias

    item_sums, pruned_sums = (
        history**2 @ sp.csr_array(graph[::-1], (ITEM_COUNT, ITEM_COUNT))
        for graph in (version.graphs.users, version.graphs.attributes)
    )
    attribute_sums = (
        links @ ((history**2 * items.source_weight) @ links * attributes.knn_weight) * items.target_weight
    )
    paths = weights["item_knn"] * item_sums / history.max() ** 2
    paths += weights["attribute_knn"] * (attribute_sums / pruned_sums[history == 0].max()) ** 0.25
    return np.column_stack([cf, (g - s) * expit(i @ u / frequencies.sum()), paths])


def test_lists_contain_the_exact_top_20_with_the_scores_of_the_formula(recommender):
    version, random, overlap = recommender.overlay.version, np.random.default_rng(0), 0
    assert version.faiss_index.ntotal == ITEM_COUNT
    for rows in generate_histories(200, 2):
        types = random.choice(["view", "like", "purchase"], len(rows))
        events = build_events(*zip(rows, types, strict=True))
        [result] = recommender.recommend_items([RankingRequest(events=events, k=20)])
        history = np.zeros(ITEM_COUNT)
        history[rows] = [{"view": 1, "like": 2, "purchase": 4}[name] for name in types]
        expected = compute_reference_components(version, history)
        assert result.component_names == ("cf", "attribute", "paths")
        np.testing.assert_allclose(result.components, expected[result.items], atol=1e-4)
        assert (np.diff(result.scores) <= 0).all()
        expected[rows] = -np.inf
        overlap += len(np.intersect1d(result.items, np.argsort(-expected.sum(axis=1))[:20]))
    assert overlap >= 0.99 * 20 * 200


@pytest.mark.parametrize("eligible_fraction", [0.001, 0.2, 0.6, 0.95])
def test_filtered_list_is_full_and_has_unchanged_scores(recommender, eligible_fraction):
    histories, user_keys = generate_histories(30, 3), np.zeros(30, np.int64)
    item_mask = np.random.default_rng(0).random(recommender.catalogue.capacity) < eligible_fraction
    item_mask &= recommender.catalogue.is_present
    eligible, events = EligibleItems(item_mask, recommender.mapping), build_visits(histories)
    result = recommender.recommend_batch(events, user_keys, 10, eligible=eligible)
    exact = recommender.recommend_batch(events, user_keys, 10, eligible=eligible, search=SearchConfig())
    for history, items, scores in zip(histories, result.items, result.scores, strict=True):
        remaining, is_listed = np.setdiff1d(np.flatnonzero(item_mask), history), items >= 0
        assert len(np.intersect1d(items, remaining)) == is_listed.sum() == min(10, len(remaining))
        unfiltered = recommender.rank_items(
            RankingRequest(events=Events.create_visits(history)), items[is_listed]
        )
        np.testing.assert_allclose(scores[is_listed], unfiltered.scores, atol=1e-6)
    assert (result.items[:, :, None] == exact.items[:, None]).any(axis=2).mean() > 0.97


def test_list_is_independent_of_the_other_users_in_its_batch(recommender):
    search = recommender.manifest.search.model_copy(update={"nprobe": 5, "knn_candidate_count": 0})
    histories = [np.arange(start, ITEM_COUNT, 150 - start) for start in range(0, 70, 2)]

    def recommend_batch(batch):
        user_keys = np.zeros(len(batch), np.int64)
        return recommender.recommend_batch(build_visits(batch), user_keys, 20, search=search).items.tolist()

    assert recommend_batch(histories) == [recommend_batch([history])[0] for history in histories]


def test_user_with_3000_seen_items_gets_ten_unseen_items(recommender):
    items = recommend(recommender, np.arange(3000), k=10).items
    assert len(items) == 10
    assert min(items) >= 3000


def test_explanation_sums_to_the_personal_part_of_the_score_and_names_shared_attributes(recommender):
    history, version = [700, 701, 760], recommender.overlay.version
    result = recommender.rank_items(
        RankingRequest(events=Events.create_visits(history), explain=True), [702, 790]
    )
    assert result.items == [702, 790]
    same_author, same_genre = result.explanations
    items, links = (
        version.items,
        np.concatenate([version.links[slice(*version.items.link_spans[row, ::2])] for row in history]),
    )
    gate = expit(items.attribute[702] @ version.attributes.embeddings[links].mean(axis=0))
    impersonal_score = items.bias[702] - items.attribute[702] @ version.mean_user * gate
    assert sum(value for _, value in same_author.history) + impersonal_score == pytest.approx(
        result.scores[0], abs=1e-4
    )
    assert {reason[:2] for reason in same_author.attributes} == {("author", "a100"), ("genre", "g7")}
    assert [reason[:2] for reason in same_genre.attributes] == [("genre", "g7")]


def test_new_items_are_retrieved_through_known_and_new_attributes(recommender):
    first, second, third = range(7000, 7003)
    new_links = {first: [("author", "new")], second: [("author", "new")], third: LINKS[700]}
    recommender.apply_changes(build_changes(dict.fromkeys(range(5000, 6500), ()) | new_links, revision=2))
    assert recommend(recommender, [first]).items[0] == second
    assert third in recommend(recommender, [700, 701]).items
    assert set(range(700, 707)) <= set(recommend(recommender, [third]).items)


def test_relinking_changes_only_the_overlay_and_is_reversible(recommender):
    def score_item(recommender):
        return recommender.rank_items(RankingRequest(events=Events.create_visits([700, 701])), [702]).scores[
            0
        ]

    original_score = score_item(recommender)
    recommender.apply_changes(build_changes({702: LINKS[4000]}, revision=2))
    assert score_item(recommender) < original_score - 1
    assert score_item(create_recommender(recommender.overlay.version, LINKS)) == original_score
    recommender.apply_changes(build_changes({702: LINKS[702]}, revision=3))
    assert score_item(recommender) == original_score


def test_basket_list_has_complements_and_similar_list_has_substitutes(recommender):
    requests = [
        RankingRequest("together", seed_items=[1], k=1),
        RankingRequest("similar", seed_items=[1], k=3),
    ]
    together, similar = recommender.recommend_items(requests)
    assert together.items == [4000]
    assert set(similar.items) <= set(range(7))


def test_exact_index_retrieves_the_lists_of_exact_scoring(version_directory):
    version = add_index(load_version(version_directory), "auto", "exact")
    recommender, histories = create_recommender(version, LINKS), generate_histories(50, 1)
    approximate, exact = (
        recommender.recommend_batch(build_visits(histories), np.zeros(50, np.int64), 20, search=search).items
        for search in (version.manifest.search, SearchConfig())
    )
    assert version.manifest.search.index == "Flat"
    assert np.mean(approximate == exact) > 0.99
