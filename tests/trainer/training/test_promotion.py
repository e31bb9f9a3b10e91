"""The promotion check, warm starts, `--no-promote`, `models compare` and the settings of a schedule."""

from dataclasses import replace

import numpy as np
import pytest

from kgserve.store import registry
from kgserve.store.comparisons import list_comparisons
from kgserve.store.errors import UserError
from kgserve.store.events import write_events
from kgserve.store.items import put_items
from kgserve.store.runs import list_runs
from kgserve.trainer.data.splits import split_for_validation
from kgserve.trainer.evaluation.validation import Measurement
from kgserve.trainer.models.config import EmbeddingConfig
from kgserve.trainer.training import plan
from kgserve.trainer.training.candidate import train_candidate
from kgserve.trainer.training.comparison_run import run_comparison
from kgserve.trainer.training.fitting import Fitter
from kgserve.trainer.training.kept_settings import resolve_kept_config
from kgserve.trainer.training.promotion import Evidence, decide_promotion, excludes_large_loss
from tests.synthetic import make_version
from tests.trainer.datasets import (
    SyntheticDataset,
    build_dataset,
    create_fitter,
    generate_clustered_dataset,
    generate_sessions,
    select_all_pairs,
    store_dataset,
    train,
)

UNDERTRAINED = {"recipe": "paper", "graph": False, "layers": 0, "epochs": 1, "learning_rate": 1e-6}


@pytest.fixture
def settings(sqlite_settings):
    return sqlite_settings


@pytest.fixture(params=["dated", "undated"])
def add_users(request, database, settings):
    """Return a function that stores the events of that many further users."""
    user_counts = []

    def add(user_count):
        if user_count:
            events = generate_sessions(sum(user_counts), user_count, items=100)
            user_counts.append(user_count)
            if request.param == "undated":  # equal timestamps give no order
                events = [event._replace(timestamp=1.6e9) for event in events]
            write_events(database, settings, [events])

    return add


@pytest.mark.parametrize("new_user_count", [0, 5, 100])
def test_worse_model_is_rejected_however_few_events_are_new(database, settings, add_users, new_user_count):
    add_users(300)
    live_name = train(database, settings)["version"]
    add_users(new_user_count)
    result = train(database, settings, **UNDERTRAINED)
    assert not result["promoted"], result["verdict"]["reason"]
    assert result["verdict"]["basis"] == ("new events" if new_user_count == 100 else "validation")
    assert registry.find_live_version(database) == live_name
    assert registry.get_version(database, result["version"]).verdict == result["verdict"]
    [comparison] = list_comparisons(database)
    assert (comparison.version, comparison.baseline) == (result["version"], live_name)
    assert comparison.verdict == "worse"


def test_broken_warm_start_is_rejected_without_new_events(database, settings, add_users, monkeypatch):
    add_users(300)
    train(database, settings)
    fine_tune = Fitter.fine_tune

    def fine_tune_with_negated_blend(fitter, fitted, new_fraction):
        blend = {name: -weight for name, weight in fitted.blend.items()}
        return fine_tune(fitter, replace(fitted, blend=blend), new_fraction)

    monkeypatch.setattr(Fitter, "fine_tune", fine_tune_with_negated_blend)
    result = train(database, settings, warm=True)
    assert (result["warm"], result["promoted"]) == (True, False)
    assert "events that both were trained on" in result["verdict"]["reason"]
    assert not list_comparisons(database)


def test_refit_that_destroys_the_embeddings_is_an_error():
    data = build_dataset(generate_clustered_dataset())
    fitter, split = create_fitter(data, graph=False), split_for_validation(data, select_all_pairs(data), 0)
    fitted = fitter.fit(split)
    final = fitter.refit(fitted, split).version
    fitter.check_refit(fitted.version, final, split)
    destroyed = replace(final, items=final.items._replace(cf=-final.items.cf))
    with pytest.raises(UserError, match="lowered the embeddings' validation recall"):
        fitter.check_refit(fitted.version, destroyed, split)


def test_force_promotes_a_rejected_model_and_a_better_one_replaces_it(database, settings):
    store_dataset(database, settings, generate_clustered_dataset())
    train(database, settings)
    forced = train(database, settings, force=True, **UNDERTRAINED)
    assert (forced["verdict"]["forced"], registry.find_live_version(database)) == (True, forced["version"])
    assert train(database, settings, model="paths")["promoted"]


@pytest.mark.parametrize("live_hit_rate", [0.05, 0.3])
@pytest.mark.parametrize("user_count", [20, 100, 500, 3000])
def test_new_events_never_clear_a_model_that_is_half_as_good(live_hit_rate, user_count):
    random = np.random.default_rng(0)
    for _ in range(50):
        live = (random.random(user_count) < live_hit_rate).astype(float)
        ndcg = {"model": live * (random.random(user_count) < 0.5), "live": live}
        assert not excludes_large_loss(Measurement({name: {"ndcg": ndcg[name]} for name in ndcg}, True))


def test_equally_good_models_are_rarely_rejected():
    random, decisions = np.random.default_rng(0), []
    for _ in range(200):
        hit_rates = {"model": 0.06, "live": 0.06, "popularity": 0.03}
        metrics = {name: {"ndcg": 1.0 * (random.random(200) < rate)} for name, rate in hit_rates.items()}
        validation = {name: {"ndcg": rate} for name, rate in hit_rates.items()}
        evidence = Evidence(Measurement(metrics, True), "new events", "new events")
        decisions.append(decide_promotion(evidence, {"validation": validation}).passed)
    assert np.mean(decisions) > 0.9


def test_model_at_chance_on_corrupt_events_is_rejected():
    random = np.random.default_rng(0)
    validation = {"model": {"ndcg": 0.3}, "popularity": {"ndcg": 0.1}}
    for _ in range(100):
        metrics = {name: {"ndcg": 1.0 * (random.random(3000) < 0.1)} for name in ("model", "popularity")}
        evidence = Evidence(Measurement(metrics | {"live": metrics["model"]}, True), "new events", "")
        assert not decide_promotion(evidence, {"validation": validation}).passed


def test_warm_starts_are_promoted_and_fit_the_blend_only_on_enough_new_events(database, settings, add_users):
    add_users(300)
    results = [train(database, settings)]
    for user_count in (0, 3, 60, 250):
        add_users(user_count)
        results.append(train(database, settings, warm=True))
    assert [(result["promoted"], result["warm_starts"]) for result in results] == [
        (True, n) for n in range(5)
    ]
    weights = [result["blend"]["user_paths"] for result in results]
    assert [weight == weights[0] for weight in weights[1:]] == [True, True, True, False]


def test_checked_candidate_has_all_events_of_the_live_version_and_none_of_the_test():
    # Items 0 to 2 have the first 900 users. Then come 3 to 5, and after the live version 6 to 8 and 9 to 11.
    first_items = np.repeat([0, 3, 6, 9], [900, 40, 30, 30])
    histories = (first_items[:, None] + np.arange(3)).tolist()
    data = build_dataset(SyntheticDataset(histories, [], 12), times=range(3000))
    fitter = create_fitter(data, model="paths")
    live = make_version(data.item_ids, {}, [data.item_ids], event_watermark=940 * 3)
    training_plan = plan.plan_training(data, fitter.config, None, live, seed=0, warm=False)
    assert data.count_users_per_row(training_plan.validation_split.train_mask)[3] == 0
    candidate = train_candidate(fitter, training_plan)
    assert candidate.before_test.items.has_few_users.tolist() == [False] * 9 + [True] * 3
    assert not candidate.final.version.items.has_few_users.any()


def test_warm_start_keeps_its_dimension_when_the_default_grows(database, settings, monkeypatch):
    def derive_dimension(config, pair_count, row_count):
        return config.model_copy(update={"embedding_dim": config.embedding_dim or pair_count // 100})

    monkeypatch.setattr(EmbeddingConfig, "with_default_dimensions", derive_dimension)
    write_events(database, settings, [generate_sessions()])
    train(database, settings, embedding_dim=0)
    write_events(database, settings, [generate_sessions(300, 60)])
    results = [train(database, settings, warm=warm, embedding_dim=0) for warm in (True, False)]
    assert [(result["warm"], result["promoted"]) for result in results] == [(True, True), (False, True)]
    manifests = [registry.get_version(database, result["version"]).manifest for result in results]
    assert [manifest["settings"]["embedding_dim"] for manifest in manifests] == [15, 18]


def test_cold_start_despite_warm_states_its_reason(database, settings, capsys, monkeypatch):
    store_dataset(database, settings, generate_clustered_dataset())
    train(database, settings)
    assert not train(database, settings, warm=True, epochs=5, force=True)["warm"]
    assert "despite --warm: epochs=5 differs from the live version's 4." in capsys.readouterr().err
    monkeypatch.setattr(plan, "MAX_WARM_STARTS", 1)
    results = [train(database, settings, warm=True, epochs=5) for _ in range(2)]
    assert [(result["warm"], result["promoted"]) for result in results] == [(True, True), (False, True)]
    assert "1 warm starts in a row" in results[1]["cold_start_reason"]


def test_items_that_are_hidden_now_count_where_users_chose_them(database, settings):
    write_events(database, settings, [generate_sessions()])
    train(database, settings, model="paths")
    write_events(database, settings, [generate_sessions(300, 100)])
    put_items(database, [(f"i{item}", {"hidden": True}) for item in range(60)])
    verdict = train(database, settings, model="paths")["verdict"]
    assert (verdict["passed"], "a replay of 50 users' new events" in verdict["reason"]) == (True, True)
    assert verdict["figures"]["live"]["recall"] > 0.9


def test_no_promote_publishes_and_keeps_the_live_version(database, settings):
    store_dataset(database, settings, generate_clustered_dataset())
    live_name = train(database, settings, model="paths")["version"]
    result = train(database, settings, model="paths", promote=False)
    assert (result["verdict"]["passed"], result["promoted"]) == (True, False)
    assert (registry.find_live_version(database), list_runs(database)[0].status) == (live_name, "published")
    with pytest.raises(UserError, match="--force makes the version live"):
        train(database, settings, model="paths", promote=False, force=True)


def test_compare_uses_events_that_neither_version_was_trained_on(database, settings, add_users):
    def compare(*names):
        return run_comparison(database, settings, lambda *_: None, *names, "cpu")

    add_users(300)
    first = train(database, settings, model="paths")["version"]
    add_users(10)
    second = train(database, settings, model="paths", promote=False)["version"]
    poor = train(database, settings, promote=False, **UNDERTRAINED)["version"]
    with pytest.raises(UserError, match="Fewer than 20 users have events that neither"):
        compare(first, second)
    add_users(70)
    comparison = compare(first, poor)
    assert (comparison.verdict, comparison.users) == ("better", 70)
    assert comparison.summary.startswith(f"{first} is better than {poor}")
    assert compare(poor, first).verdict == "worse"
    assert list_comparisons(database)[0].version == poor


def test_compare_trains_the_settings_again_if_no_events_are_new(database, settings):
    write_events(database, settings, [generate_sessions()])
    names = [train(database, settings, model="paths", neighbour_count=count)["version"] for count in (2, 100)]
    comparison = run_comparison(database, settings, lambda *_: None, *names, "cpu")
    assert ("settings trained again" in comparison.events, comparison.users) == (True, 30)


def test_kept_settings_are_the_live_versions_until_the_user_changes_them(database, settings):
    def resolve(table, **flags):
        config = resolve_kept_config(database, settings.model_copy(update={"train": table}), flags)
        return config.model, config.epochs, config.layers, config.embedding_dim

    table = {"epochs": 9}
    assert resolve(table)[:2] == ("kgcr", 9)
    store_dataset(database, settings, generate_clustered_dataset())
    overrides = {"model": "kgcl", "epochs": 2, "layers": 1, "embedding_dim": 0}
    train(database, settings.model_copy(update={"train": table}), force=True, **overrides)
    assert resolve(table) == resolve({}) == ("kgcl", 2, 1, 0)
    assert resolve({"epochs": 7}) == ("kgcl", 7, 1, 0)
    assert resolve({"epochs": 7}, epochs="3", embedding_dim="8") == ("kgcl", 3, 1, 8)
    assert resolve(table, model="kgcr") == ("kgcr", 9, 3, 0)
