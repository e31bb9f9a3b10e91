import numpy as np
import pytest

from kgserve.index.requests import RankingRequest
from kgserve.service.list_rules import RuleOptions, resolve_rules
from kgserve.trainer.data.splits import split_for_validation
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from kgserve.trainer.training.boost_scales import calibrate_boost_scales
from tests.trainer.datasets import build_dataset, create_fitter, generate_clustered_dataset, select_all_pairs


def test_boost_has_the_same_effect_at_any_scale_of_the_weights():
    fitter = create_fitter(data := build_dataset(generate_clustered_dataset()), model="paths")
    version = fitter.fine_tune(fitter.fit(split_for_validation(data, select_all_pairs(data), 0)), 0).version
    personal = version.manifest.lists["personal"]
    scaled_profile = personal.model_copy(
        update={"weights": {name: 64 * weight for name, weight in personal.weights.items()}}
    )
    scaled = version.replace_manifest(lists=version.manifest.lists | {"personal": scaled_profile})
    recommender = DatasetRecommender(calibrate_boost_scales(scaled, data, data.user_events), data).recommender
    assert recommender.manifest.lists["personal"].log_odds_scale == pytest.approx(
        64 * personal.log_odds_scale, 0.05
    )

    history = data.user_events.replace_items(data.row_keys[data.events.items]).get_user_events(0)
    request = RankingRequest(events=history, k=100)
    last_key = recommender.recommend_items([request])[0].items[-1]
    relation, entity = data.catalogue.links.get_names(data.catalogue.links.get_codes(last_key))[0]
    ranks = []
    for factor in 1.01, 1e4:
        rules = resolve_rules(RuleOptions(boost=f"{factor}:{relation}:{entity}"), data.catalogue, 0).ranking
        [result] = recommender.recommend_items([request._replace(rules=rules)])
        is_boosted = result.components[:, result.component_names.index("boost")] > 0
        ranks.append(np.flatnonzero(is_boosted).tolist())
    assert ranks[0] != ranks[1] == list(range(len(ranks[1])))
