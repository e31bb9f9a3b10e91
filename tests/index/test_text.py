import numpy as np
import pytest

from kgserve.index.eligibility.catalogue import Catalogue
from kgserve.index.events import Events
from kgserve.index.manifest import SearchConfig
from kgserve.index.realtime.activity import Activity
from kgserve.index.realtime.state import EventState
from kgserve.index.recommender import Recommender
from kgserve.index.requests import RankingRequest
from kgserve.index.text import MAX_TOKENS, TOKEN_RELATION, extract_tokens
from kgserve.trainer.training.assembly import set_component_weights
from tests.index.harness import RULES, build_changes
from tests.synthetic import make_version

TOPICS = ["espresso", "kayak", "violin", "orchid"] + [f"topic{index}" for index in range(56)]


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("Sawyer's Café, the CAFE\u0301 2", ["sawyer", "café", "the", "2"]),
        ("\uff30\uff33\uff15用ケース", ["ps5", "用ケ", "ケー", "ース"]),
        ("三体 书", ["三体", "书"]),
        ("น้ำดื่ม", ["น้ํา", "าดื่", "ดื่ม"]),
        ("हिन्दी किताब", ["हिन्दी", "किताब"]),
        ("Salt &amp; pepper 🙂", ["salt", "pepper"]),
        (None, []),
    ],
)
def test_tokens_are_words_or_character_bigrams(title, expected):
    assert extract_tokens(title, None) == expected


def test_description_follows_title_without_markup_up_to_the_limit():
    description = '<p class="lead">Blue mug</p>' + " ".join(f"w{index}" for index in range(1000))
    tokens = extract_tokens("Mug", description)
    assert (tokens[:3], len(tokens)) == (["mug", "blue", "w0"], MAX_TOKENS)


def build_titled_changes(titles, revision):
    changes = build_changes(dict.fromkeys(titles, ()), revision)
    for item in changes.items:
        item.title = titles[item.key]
    return changes


def create_titled_recommender(item_count, **manifest):
    """Each user has items of one topic. Only the titles name the topics."""
    generator = np.random.default_rng(0)
    titles = {key: f"The {TOPICS[key % len(TOPICS)]} model{key}" for key in range(1, item_count + 1)}
    links = {
        str(key): [(TOKEN_RELATION, token) for token in extract_tokens(title, None)]
        for key, title in titles.items()
    }
    topic_keys = np.arange(1, item_count + 1).reshape(-1, len(TOPICS)).T
    histories = [map(str, generator.choice(keys, 3)) for keys in topic_keys for _ in range(10)]
    version = make_version(list(links), links, histories, catalogue_revision=1, **manifest)
    version = set_component_weights(version, {"item_knn": 1, "text": 30, "recent_text": 1})
    return Recommender(
        version,
        Catalogue.from_changes(build_titled_changes(titles, 1)),
        EventState(RULES, Activity()),
        lambda: 0,
    )


def test_text_component_is_the_cosine_of_weighted_terms():
    recommender = create_titled_recommender(240)
    version = recommender.overlay.version
    weights = {
        token: weight
        for (_, token), weight in zip(version.attribute_names, version.attributes.term_weight, strict=True)
    }
    result = recommender.rank_items(RankingRequest(events=Events.create_visits([1])), [61])
    shared = weights["the"] ** 2 + weights["kayak"] ** 2
    expected = shared / np.sqrt((shared + weights["model1"] ** 2) * (shared + weights["model61"] ** 2))
    assert result.components[0, result.component_names.index("text")] == pytest.approx(31 * expected, 1e-4)


def test_new_and_retitled_items_rank_by_their_text():
    recommender = create_titled_recommender(240)
    recommender.apply_changes(build_titled_changes({300: "The KAYAK", 301: "The violin", 3: "Kayak"}, 2))
    personal, similar = recommender.recommend_items(
        [
            RankingRequest(events=Events.create_visits([1]), explain=True),
            RankingRequest("similar", seed_items=[301], k=3),
        ]
    )
    assert {3, 300, 301} & set(personal.items) == {3, 300}
    explanation = personal.explanations[personal.items.index(300)]
    assert [reason[:2] for reason in explanation.attributes] == [("text", "kayak")]
    assert [key for key, _ in explanation.history] == [1]
    assert [TOPICS[key % len(TOPICS)] for key in similar.items] == ["violin"] * 3


def test_approximate_retrieval_finds_items_by_text_alone():
    recommender = create_titled_recommender(
        2400, search=SearchConfig(candidate_count=10, knn_candidate_count=80)
    )
    [result] = recommender.recommend_items([RankingRequest(events=Events.create_visits([20]), k=19)])
    assert {TOPICS[key % len(TOPICS)] for key in result.items} == {TOPICS[20]}
