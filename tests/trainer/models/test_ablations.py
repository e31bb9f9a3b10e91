"""Each ablation switch must remove exactly the dependency that it names."""

import pytest
import torch

from kgserve.trainer.models.base import create_model
from kgserve.trainer.models.matrix_operations import dot_all_pairs
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.models.scoring import compute_scores
from kgserve.trainer.training.job import TrainingJob
from kgserve.trainer.training.loop import train_model
from kgserve.trainer.training.weights import get_entity_keys
from tests.trainer.datasets import (
    CPU,
    QUICK,
    SyntheticDataset,
    build_dataset,
    generate_clustered_dataset,
    select_all_pairs,
)

PAPER, KGCL = {"recipe": "paper", "batch_size": 64}, {"model": "kgcl"}
# User 0 has items 0 and 1, and user 1 has item 2. Attribute A is on items 0 and 1, and B on items 1 and 2.
SMALL = SyntheticDataset([[0, 1], [2]], [(0, 1, 1), (1, 1, 1), (1, 1, 2), (2, 1, 2)], 3)


def build_model(dataset, **settings):
    data = build_dataset(dataset)
    torch.manual_seed(0)
    interactions = data.build_interaction_matrix(select_all_pairs(data), 20)
    return create_model(make_config(QUICK | settings), interactions, data.graph, CPU.device)


def encode(model):
    encoded = model.encode_items()
    return model.encode_users(encoded), encoded.outputs


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize("deconfounding", [True, False])
@pytest.mark.parametrize("counterfactual", [True, False])
def test_switches_remove_the_gate_and_the_counterfactual_term(recipe, deconfounding, counterfactual):
    full_users, items = encode(build_model(SMALL, recipe=recipe))
    g, h = full_users.attribute @ items.attribute.T, full_users.gate @ items.attribute.T
    attribute_term = (g - g.mean(0) if counterfactual else g) * (h.sigmoid() if deconfounding else 1)

    model = build_model(SMALL, recipe=recipe, deconfounding=deconfounding, counterfactual=counterfactual)
    users, _ = encode(model)
    scores, _ = compute_scores(
        users.subtract_mean_user(model.compute_mean_user(users)), items, items.bias, dot_all_pairs
    )
    torch.testing.assert_close(scores, full_users.cf @ items.cf.T + items.bias + attribute_term)


@pytest.mark.parametrize("user_graph", [True, False])
@pytest.mark.parametrize("item_graph", [True, False])
def test_without_an_attribute_graph_only_the_id_embedding_remains(user_graph, item_graph):
    model = build_model(SMALL, **PAPER, user_attribute_graph=user_graph, item_attribute_graph=item_graph)
    users, items = encode(model)
    assert torch.equal(users.attribute, model.attribute_head.user_embeddings / 2) != user_graph
    assert torch.equal(items.attribute, model.attribute_head.item_embeddings / 2) != item_graph


@pytest.mark.parametrize("pooling", ["mean", "weighted", "mlp"])
def test_gate_pooling_averages_the_users_attributes(pooling):
    model = build_model(SMALL, **PAPER, gate_pooling=pooling)
    vectors = model.attribute_head.attribute_embeddings
    a, b = model.attribute_head.gate_mlp(vectors) if pooling == "mlp" else vectors
    # Item 0 gives A weight 1, and item 1 gives each of its two attributes 1/√2.
    a_weight, b_weight = (1 + 2**-0.5, 2**-0.5) if pooling == "weighted" else (1, 1)
    torch.testing.assert_close(
        encode(model)[0].gate[0], (a_weight * a + b_weight * b) / (a_weight + b_weight)
    )


@pytest.mark.parametrize("link_dropout", [0, 0.2, 0.7])
def test_views_drop_links_at_the_configured_rate(link_dropout):
    model = build_model(generate_clustered_dataset(items=600), **KGCL, link_dropout=link_dropout)
    model.start_epoch()
    assert [1 - view.link_mask.mean().item() for view in model.views] == pytest.approx(
        [link_dropout] * 2, abs=0.05
    )


@pytest.mark.parametrize("guided", [True, False])
def test_only_guided_dropping_keeps_more_interactions_of_consistent_items(guided):
    model = build_model(generate_clustered_dataset(users=2000), **KGCL, guided_dropping=guided)
    model.start_epoch()
    first, second = (model.encoder.compute_item_inputs(view.link_mask) for view in model.views)
    consistency, adjacency = torch.cosine_similarity(first, second), model.views[0].adjacency
    is_consistent, is_kept = (consistency > consistency.median())[adjacency.columns], adjacency.values.sign()
    difference = (is_kept[is_consistent].mean() - is_kept[~is_consistent].mean()).item()
    assert difference > 0.2 if guided else abs(difference) < 0.05


def train_cf_embeddings(settings):
    data = build_dataset(generate_clustered_dataset(users=30, items=24))
    interactions = data.build_interaction_matrix(select_all_pairs(data), 20)
    config = make_config(QUICK | {"gate_loss_margin": 0} | settings)
    return train_model(TrainingJob(config, 0, interactions, data.graph, get_entity_keys(data), 2), CPU)[0].cf


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({}, {"attribute_head": False}),
        ({}, {"transe_steps": 0}),
        ({}, {"layers": 1}),
        ({}, {"layer_gain": 1}),
        ({}, {"l2": 1}),
        ({}, {"temperature": 0.3}),
        ({}, {"negative_count": 5}),
        ({}, {"history_dropout": 0}),
        ({}, {"input_target_weight": 0}),
        ({}, {"gate_loss_weight": 50}),
        ({"gate_loss_weight": 50}, {"gate_loss": "max"}),
        (PAPER | {"gate_loss_weight": 50}, {"gate_loss": "log"}),
        (PAPER, {"batch_size": 32}),
        (KGCL, {"contrastive_weight": 1}),
        (KGCL, {"contrastive_temperature": 1}),
        (KGCL, {"min_consistency": 0.9}),
        (KGCL, {"links_per_item": 1}),
        (KGCL, {"attention_dropout": 0.5}),
    ],
    ids=str,
)
def test_setting_changes_the_trained_embeddings(base, change):
    assert abs(train_cf_embeddings(base | change) - train_cf_embeddings(base)).max() > 1e-6
