"""The contract that every model, recipe and ablation satisfies."""

import numpy as np
import pytest
import torch

from kgserve.index.blend import score_candidates
from kgserve.index.query import Candidates
from kgserve.index.version_files import load_version, save_version
from kgserve.trainer.data.sequences import build_sequences
from kgserve.trainer.data.splits import split_for_validation
from kgserve.trainer.evaluation.ranking import DatasetRecommender
from kgserve.trainer.models.base import create_model
from kgserve.trainer.models.matrix_operations import SparseMatrix, dot_rowwise
from kgserve.trainer.models.paths import fit_paths
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.models.scoring import compute_scores
from kgserve.trainer.training.assembly import assemble_version
from kgserve.trainer.training.distributed import DistributedContext
from tests.trainer.datasets import (
    QUICK,
    SyntheticDataset,
    build_dataset,
    build_events,
    create_fitter,
    generate_clustered_dataset,
    select_all_pairs,
)

PAPER = {"recipe": "paper", "learning_rate": 0.03, "batch_size": 256}
MODELS = {
    "kgcr": {},
    "kgcl": {"model": "kgcl"},
    "kgcr paper": PAPER,
    "kgcl paper": PAPER | {"model": "kgcl"},
}
ABLATIONS = [
    {"graph": False},
    {"deconfounding": False},
    PAPER | {"counterfactual": False},
    PAPER | {"user_attribute_graph": False},
    PAPER | {"item_attribute_graph": False},
    PAPER | {"gate_pooling": "weighted"},
    PAPER | {"gate_pooling": "mlp"},
    PAPER | {"model": "kgcl", "guided_dropping": False, "link_dropout": 0},
]
NEXT_EVENT = [{"objective": "next_event"}, {"objective": "next_event", "model": "kgcl"}]
parametrize_models = pytest.mark.parametrize("settings", MODELS.values(), ids=MODELS)


def train_version(dataset, device, **settings):
    data = build_dataset(dataset)
    fitter, split = (
        create_fitter(data, context=DistributedContext(device), **settings),
        split_for_validation(data, select_all_pairs(data), 0),
    )
    return fitter.refit(fitter.fit(split), split).version


def rank_items(version, dataset, histories, k):
    return DatasetRecommender(version, build_dataset(dataset)).recommend_rows(build_events(histories), k)


@pytest.mark.parametrize("settings", [*MODELS.values(), *ABLATIONS, *NEXT_EVENT], ids=str)
def test_the_served_score_equals_the_trained_one(settings, device):
    random, config = np.random.default_rng(0), make_config(QUICK | settings | {"paths": False})
    dataset = generate_clustered_dataset(users=45, items=24)
    data = create_fitter(
        build_dataset(dataset, 1e7 * random.random(270) ** 6, random.integers(3, size=270)), **settings
    ).data
    interactions = data.build_interaction_matrix(select_all_pairs(data), 20)
    model, sequences = create_model(config, interactions, data.graph, device), None
    if settings in NEXT_EVENT:
        model.attach_sequences(sequences := build_sequences(data, select_all_pairs(data)), data.graph)
    for parameter in model.eval().parameters():
        parameter.data.normal_()

    encoded, histories = model.encode_items(), None
    if sequences:
        windows, encoder = sequences.select_windows(sequences.indptr[1:], 500, 0), model.sequence_encoder
        histories = SparseMatrix.from_scipy(windows.weights, device)
        histories = histories.with_values(
            histories.values * encoder.compute_weights(*encoder.find_steps(windows))
        )
    users, items = model.encode_users(encoded, histories), encoded.outputs
    users = users.subtract_mean_user(model.compute_mean_user(model.encode_users(encoded)))
    expected, _ = compute_scores(
        users, items, items.bias, lambda left, right: dot_rowwise(left[:, None], right)
    )

    paths = fit_paths(interactions, None, data.graph, config)
    embeddings, log_popularity = model.export_embeddings(data.user_keys), data.compute_log_popularity()
    version = assemble_version(
        data.item_ids, data.item_rows, interactions, data.graph, embeddings, paths, log_popularity
    )
    recommender = DatasetRecommender(version.replace_manifest(catalogue_revision=1), data).recommender
    events = data.user_events.replace_items(data.row_keys[data.events.items])
    query = recommender.build_query("personal", events, data.user_keys)
    served = score_candidates(query, Candidates.repeat_rows(np.arange(24), 45)).scores
    np.testing.assert_allclose(served.reshape(45, 24), expected.detach().cpu(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("settings", [*MODELS.values(), {"model": "paths"}], ids=[*MODELS, "paths"])
def test_saved_model_ranks_for_unknown_user_and_empty_history(settings, device, tmp_path):
    version = train_version(
        generate_clustered_dataset(), device, **settings, paths=settings.get("model") == "paths"
    )
    save_version(version, tmp_path)
    histories = [[0, 3], [1, 4], [2, 5], []]
    before, after = (
        rank_items(each, generate_clustered_dataset(), histories, 5)
        for each in (version, load_version(tmp_path))
    )
    assert [set(rows % 3) for rows in after.items[:3]] == [{0}, {1}, {2}]
    assert after.items[3].min() >= 0
    np.testing.assert_array_equal(before.scores, after.scores)


@parametrize_models
def test_isolated_items_and_extreme_histories_give_finite_scores(settings, device):
    dataset = generate_clustered_dataset(users=30, items=12, each=2)
    singleton_link, item_count = (0, 7, 999), 13
    edge_cases = SyntheticDataset(
        [*dataset.histories, list(range(12)), [5]], [*dataset.links, singleton_link], item_count
    )
    result = rank_items(train_version(edge_cases, device, **settings), edge_cases, [[0], [12]], 20)
    assert (result.items >= 0).sum(axis=1).tolist() == [12, 12]
    assert np.isfinite(result.scores).all()


@parametrize_models
def test_the_same_seed_gives_the_same_model_on_cpu(settings):
    data = build_dataset(generate_clustered_dataset(users=60))
    split = split_for_validation(data, select_all_pairs(data), 0)
    first, second, other = (create_fitter(data, seed, **settings).fit(split).version for seed in (1, 1, 2))
    assert first.manifest == second.manifest
    np.testing.assert_array_equal(first.items.cf, second.items.cf)
    assert not np.array_equal(first.items.cf, other.items.cf)


@parametrize_models
def test_training_step_never_synchronizes_with_gpu(settings):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    data, config = build_dataset(generate_clustered_dataset()), make_config(QUICK | settings)
    interactions = data.build_interaction_matrix(select_all_pairs(data), 20)
    model = create_model(config, interactions, data.graph, torch.device("cuda"))
    objective = model.create_objective()
    model.start_epoch()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = list(objective.run_epoch())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@parametrize_models
def test_graph_false_gives_the_same_model_as_data_without_attributes(settings):
    dataset, cpu = generate_clustered_dataset(users=60), torch.device("cpu")
    ablated = train_version(dataset, cpu, **settings, graph=False)
    expected = train_version(dataset._replace(links=[]), cpu, **settings)
    assert not ablated.links.size
    np.testing.assert_array_equal(ablated.items.cf, expected.items.cf)
