"""The papers' equations on examples small enough to compute with scalar arithmetic."""

import math

import numpy as np
import pytest
import torch

from kgserve.trainer.models.base import create_model
from kgserve.trainer.models.encoders.transe import train_transe
from kgserve.trainer.models.losses.contrastive import compute_info_nce, compute_keep_probabilities
from kgserve.trainer.models.losses.gate import compute_gate_loss
from kgserve.trainer.models.losses.sampled_softmax import compute_inclusion_probabilities
from kgserve.trainer.models.matrix_operations import dot_all_pairs
from kgserve.trainer.models.registry import make_config
from kgserve.trainer.models.scoring import compute_scores
from tests.trainer.datasets import (
    SyntheticDataset,
    build_dataset,
    generate_clustered_dataset,
    select_all_pairs,
)

# User 0 has items 0 and 1, and user 1 has item 1. Attribute A is on items 0 and 1, and B on items 1 and 2.
SMALL = SyntheticDataset([[0, 1], [1]], [(0, 1, 1), (1, 1, 1), (1, 1, 2), (2, 1, 2)], 3)
INVERSE_SQRT_2 = 2**-0.5


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def build_model(dataset, parameters=(), **settings):
    data = build_dataset(dataset)
    config = make_config({"embedding_dim": 1, "attribute_dim": 1} | settings)
    model = create_model(
        config, data.build_interaction_matrix(select_all_pairs(data), 20), data.graph, torch.device("cpu")
    )
    for name, values in dict(parameters).items():
        parameter = model.get_parameter(name)
        parameter.data.copy_(torch.tensor(values).reshape(parameter.shape))
    return model.eval()


@pytest.fixture
def paper_model():
    values = {
        "encoder.user_embeddings": [1, 2],
        "encoder.item_embeddings": [3, 4, 5],
        "attribute_head.user_embeddings": [0.2, -0.4],
        "attribute_head.item_embeddings": [0.1, 0.3, -0.5],
        "attribute_head.attribute_embeddings": [1, -2],
    }
    return build_model(
        SMALL, values, recipe="paper", layers=1, l2=0, gate_loss_weight=0.5, gate_loss_margin=0.01
    )


def compute_expected_terms():
    u_cf = [(1 + 3 * INVERSE_SQRT_2 + 4 / 2) / 2, (2 + 4 * INVERSE_SQRT_2) / 2]
    i_cf = [(3 + 1 * INVERSE_SQRT_2) / 2, (4 + 1 / 2 + 2 * INVERSE_SQRT_2) / 2, 5 / 2]
    u = [(0.2 + (1 - 2) / 2) / 2, (-0.4 + (1 - 2) / 2) / 2]
    i = [(0.1 + 1 * INVERSE_SQRT_2) / 2, (0.3 + (1 - 2) / 2) / 2, (-0.5 - 2 * INVERSE_SQRT_2) / 2]
    return u_cf, i_cf, u, i, (1 - 2) / 2


def test_kgcr_scores_by_equation_20(paper_model):
    u_cf, i_cf, u, i, a_mean = compute_expected_terms()
    s = [(u[0] * item + u[1] * item) / 2 for item in i]
    expected = [
        [u_cf[a] * i_cf[b] + (u[a] * i[b] - s[b]) * sigmoid(a_mean * i[b]) for b in range(3)]
        for a in range(2)
    ]
    encoded = paper_model.encode_items()
    users = paper_model.encode_users(encoded)
    users = users.subtract_mean_user(paper_model.compute_mean_user(users))
    np.testing.assert_allclose(
        compute_scores(users, encoded.outputs, encoded.outputs.bias, dot_all_pairs)[0].detach(),
        expected,
        1e-5,
    )


def test_kgcr_trains_by_equations_14_to_16(paper_model):
    u_cf, i_cf, u, i, a_mean = compute_expected_terms()
    positive, negative = (u_cf[0] * i_cf[b] + u[0] * i[b] * sigmoid(a_mean * i[b]) for b in (2, 0))
    gap = sigmoid(a_mean * i[2]) - sigmoid(a_mean * i[0]) - 0.01
    assert gap > 0
    loss = paper_model.create_objective().compute_loss(*torch.tensor([[0], [2], [0]]))
    assert loss.item() == pytest.approx(-math.log(sigmoid(positive - negative)) + 0.5 * gap, 1e-5)


@pytest.mark.parametrize(
    ("form", "expected"),
    [("sigmoid", sigmoid(2) - sigmoid(-1) - 0.25), ("max", 3 - 0.25), ("log", -math.log(sigmoid(3)))],
)
def test_gate_loss_variants_match_equations_15_and_23(form, expected):
    config = make_config({"gate_loss": form, "gate_loss_weight": 2, "gate_loss_margin": 0.25})
    assert compute_gate_loss(torch.tensor([2.0]), torch.tensor([-1.0]), config).item() == pytest.approx(
        2 * expected, 1e-5
    )


def test_kgcl_attends_to_an_items_entities_by_their_relation():
    values = {
        "encoder.item_embeddings": [1, 2, 3],
        "encoder.entity_embeddings": [1, -2],
        "encoder.relation_embeddings": [0.5],
        "encoder.attention_weight": [2, -0.25],
    }
    encoder = build_model(SMALL, values, model="kgcl").encoder
    to_a, to_b = math.exp(0.5 * (2 * 1 - 0.25 * 2)), math.exp(0.2 * 0.5 * (2 * -2 - 0.25 * 2))
    expected = [1 + 1, 2 + (to_a * 1 + to_b * -2) / (to_a + to_b), 3 - 2]
    np.testing.assert_allclose(encoder.compute_item_inputs().detach().flatten(), expected, 1e-5, 1e-6)
    without_a = torch.tensor([0.0, 0, 1, 1])
    np.testing.assert_allclose(
        encoder.compute_item_inputs(without_a).detach().flatten(), [1, 2 - 2, 3 - 2], 1e-5, 1e-6
    )


def test_consistent_items_keep_more_of_their_interactions():
    # exp gives 1, 2 and 3; after min-max scaling and the lower bound, 0.3, 0.5 and 1, whose mean is 0.6.
    probabilities = compute_keep_probabilities(torch.tensor([1.0, 2, 3]).log(), min_consistency=0.3)
    np.testing.assert_allclose(probabilities, [0.95 * 0.3 / 0.6, 0.95 * 0.5 / 0.6, 0.95], 1e-5)


def test_info_nce_contrasts_each_row_with_the_other_view():
    loss = compute_info_nce(
        torch.tensor([[2.0, 0], [0, 3]]), torch.tensor([[1.0, 0], [0, 5]]), temperature=0.5
    )
    assert loss.item() == pytest.approx(-math.log(math.exp(2) / (math.exp(2) + 1)), 1e-5)


def test_transe_gives_similar_embeddings_to_items_with_the_same_attributes():
    torch.manual_seed(0)
    items, _ = train_transe(build_dataset(generate_clustered_dataset()).graph, 16, 60, torch.device("cpu"))
    similarities, same_cluster = items @ items.T, torch.arange(60)[:, None] % 3 == torch.arange(60) % 3
    assert similarities[same_cluster].mean() > similarities[~same_cluster].mean() + 0.2


def test_negatives_are_distinct_and_sampled_with_their_inclusion_probabilities():
    np.testing.assert_allclose(
        compute_inclusion_probabilities(np.array([10.0, 1, 2, 1, 0]), 2), [1, 0.25, 0.5, 0.25, 0]
    )
    dataset = SyntheticDataset([[0, 1, 2, 3], [0, 1], [0, 1], [0, 1]], [], 5)
    torch.manual_seed(0)
    objective = build_model(dataset, negative_count=2).create_objective()
    draws = np.array([objective.sampler.sample_rows().tolist() for _ in range(2000)])
    assert (draws[:, 0] != draws[:, 1]).all()
    np.testing.assert_allclose(
        np.bincount(draws.ravel(), minlength=5) / 2000, [2 / 3, 2 / 3, 1 / 3, 1 / 3, 0], atol=0.04
    )
