"""Each model's loss and gradients, compared with tests/trainer/models/reference.py."""

import numpy as np
import pytest
import torch

from kgserve.trainer.data.sequences import build_sequences
from kgserve.trainer.models.base import create_model
from kgserve.trainer.models.losses import next_event, sampled_softmax
from kgserve.trainer.models.registry import make_config
from tests.trainer.datasets import build_dataset, generate_clustered_dataset, select_all_pairs
from tests.trainer.models import reference

USER_COUNT, ITEM_COUNT, DIM = 20, 24, 5


def build_model(**settings):
    """Return a model with random parameters on weighted interactions, and its knowledge graph."""
    event_types = np.random.default_rng(0).integers(3, size=6 * USER_COUNT)
    data = build_dataset(generate_clustered_dataset(USER_COUNT, ITEM_COUNT), types=event_types)
    config = make_config({"embedding_dim": DIM, "attribute_dim": 3} | settings)
    torch.manual_seed(0)
    model = create_model(
        config, data.build_interaction_matrix(select_all_pairs(data), 20), data.graph, torch.device("cpu")
    )
    for parameter in model.parameters():
        parameter.data.normal_(std=0.5)
    return model, data.graph


def copy_parameters(model):
    return {name: value.detach().double().requires_grad_() for name, value in model.named_parameters()}


def to_dense(matrix):
    return torch.from_numpy(matrix.toarray()).double()


def scatter_entries(pattern, values):
    """Return a dense matrix with `values` at the non-zero entries of `pattern`, in row-major order."""
    return torch.zeros_like(pattern).masked_scatter(pattern != 0, values.double())


def record_results(monkeypatch, owner, name):
    """Return a list that receives the result of each call to `owner.name`."""
    results, function = [], getattr(owner, name)

    def record(*arguments):
        results.append(function(*arguments))
        return results[-1]

    monkeypatch.setattr(owner, name, record)
    return results


def aggregate_entities(parameters, graph, links):
    relation_indices = np.unique(graph.relations, return_inverse=True)[1]
    return reference.aggregate_entities(
        parameters["encoder.item_embeddings"],
        parameters["encoder.entity_embeddings"],
        parameters["encoder.relation_embeddings"][relation_indices],
        parameters["encoder.attention_weight"],
        links,
    )


def compute_contrastive_loss(views, parameters, graph, adjacency, user_embeddings, users, items):
    """Return the users' InfoNCE plus the items', given which links and interactions each view keeps."""
    user_views, item_views = [], []
    for link_mask, view_adjacency in views:
        assert 0 < link_mask.mean() < 1
        assert 0 < view_adjacency.values.sign().mean() < 1
        user_layers, item_layers = reference.compute_lightgcn_layers(
            adjacency * scatter_entries(adjacency, view_adjacency.values.sign()),
            user_embeddings,
            aggregate_entities(parameters, graph, scatter_entries(to_dense(graph.links), link_mask)),
            3,
        )
        user_views.append(user_layers.mean(0)[users])
        item_views.append(item_layers.mean(0)[items])
    return reference.compute_info_nce(*user_views, 0.2) + reference.compute_info_nce(*item_views, 0.2)


def assert_loss_and_gradients_match(model, loss, parameters, expected_loss):
    assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5)
    expected_loss.backward()
    for name, parameter in model.named_parameters():
        expected = parameters[name].grad
        if expected is None:
            assert parameter.grad is None, name
            continue
        assert expected.abs().max() > 1e-5, name
        torch.testing.assert_close(parameter.grad.double(), expected, atol=2e-6, rtol=1e-3, msg=name)


@pytest.mark.parametrize("model_name", ["kgcr", "kgcl"])
def test_default_loss_and_gradients_match_dense_reference(model_name, monkeypatch):
    monkeypatch.setitem(sampled_softmax.CHUNK_USERS, "cpu", 8)
    model, graph = build_model(model=model_name, steps_per_epoch=1, negative_count=8, gate_loss_margin=0.01)
    objective = model.create_objective()
    model.start_epoch()
    model.zero_grad()
    views, parameters = getattr(model, "views", []), copy_parameters(model)
    dropout_draws = record_results(monkeypatch, torch, "rand_like")
    gate_draws = record_results(monkeypatch, torch, "randint_like")
    negative_draws = record_results(monkeypatch, objective.sampler, "sample_rows")
    (loss,) = objective.run_epoch()

    users, (negatives,) = objective.batches[0].users, negative_draws
    interactions, links = to_dense(model.interactions), to_dense(graph.links)
    adjacency, zero_users = (
        3 * reference.normalize_adjacency(interactions),
        torch.zeros(USER_COUNT, DIM).double(),
    )
    items = (
        aggregate_entities(parameters, graph, links)
        if model_name == "kgcl"
        else parameters["encoder.item_embeddings"]
    )
    interactions = interactions[users]
    input_mask = scatter_entries(interactions, dropout_draws[0]) >= 0.3
    scores, h = reference.compute_default_scores(
        interactions,
        interactions * input_mask,
        links,
        reference.compute_lightgcn_layers(adjacency, zero_users, items, 3)[1],
        parameters["input_offsets"],
        parameters["item_bias"],
        parameters["attribute_head.attribute_embeddings"],
    )
    gate_loss = reference.compute_gate_loss(h, interactions, negatives[gate_draws[0]], margin=0.01)
    assert gate_loss > 0.01
    expected = reference.compute_denoising_loss(scores, interactions, input_mask, negatives.tolist())
    expected = expected + 0.02 * gate_loss
    if model_name == "kgcl":
        expected = expected + 0.06 * compute_contrastive_loss(
            views, parameters, graph, adjacency, zero_users, users, negatives
        )
    assert_loss_and_gradients_match(model, loss, parameters, expected)


def test_paper_kgcl_loss_and_gradients_match_dense_reference():
    model, graph = build_model(model="kgcl", recipe="paper", attention_dropout=0, l2=0.01)
    model.start_epoch()
    model.zero_grad()
    views, parameters = model.views, copy_parameters(model)
    users, positives, negatives = torch.tensor([[0, 4, 7, 11], [3, 1, 22, 5], [1, 9, 2, 0]])
    loss = model.create_objective().compute_loss(users, positives, negatives)
    loss.backward()

    adjacency = reference.normalize_adjacency(to_dense(model.interactions))
    user_embeddings, item_embeddings = (
        parameters["encoder.user_embeddings"],
        parameters["encoder.item_embeddings"],
    )
    user_layers, item_layers = reference.compute_lightgcn_layers(
        adjacency, user_embeddings, aggregate_entities(parameters, graph, to_dense(graph.links)), 3
    )
    batch_embeddings = torch.cat(
        [user_embeddings[users], item_embeddings[positives], item_embeddings[negatives]]
    )
    expected = (
        reference.compute_bpr_loss(user_layers.mean(0) @ item_layers.mean(0).T, users, positives, negatives)
        + 0.01 * batch_embeddings.square().sum() / (2 * len(users))
        + 0.1
        * compute_contrastive_loss(views, parameters, graph, adjacency, user_embeddings, users, positives)
    )
    assert_loss_and_gradients_match(model, loss, parameters, expected)


def test_next_event_loss_and_gradients_match_dense_reference(monkeypatch):
    monkeypatch.setattr(next_event, "MIN_CUTS_PER_STEP", 20)
    dataset, days = generate_clustered_dataset(USER_COUNT, ITEM_COUNT), np.array([0, 1, 4, 20, 21, 300])
    data = build_dataset(dataset, np.tile(days * 86_400, USER_COUNT))
    settings = {"embedding_dim": DIM, "attribute_head": False, "steps_per_epoch": 4, "negative_count": 8}
    interactions = data.build_interaction_matrix(select_all_pairs(data), 20)
    torch.manual_seed(0)
    model = create_model(make_config(settings), interactions, data.graph, torch.device("cpu"))
    model.attach_sequences(build_sequences(data, select_all_pairs(data)), data.graph)
    for parameter in model.parameters():
        parameter.data.normal_(std=0.5)
    objective, parameters = model.create_objective(), copy_parameters(model)
    cut_draws = record_results(monkeypatch, objective, "sample_cuts")
    id_draws = record_results(monkeypatch, torch, "bernoulli")
    negative_draws = record_results(monkeypatch, objective.sampler, "sample_rows")
    loss = next(objective.run_epoch())

    users, positions = np.divmod(cut_draws[0], 6)
    assert 0.4 < id_draws[0].mean() < 0.9
    decays = [parameters[f"sequence_encoder.{name}_decay.decays"].detach() for name in ("lag", "gap")]
    inputs, targets = torch.zeros(2, len(users), ITEM_COUNT).double()
    for row, (user, cut) in enumerate(zip(users, positions, strict=True)):
        for position, item in enumerate(dataset.histories[user]):
            if position < cut:
                lag_steps = sum(cut - 1 - position >= edge for edge in (1, 2, 3, 5))
                gap_steps = sum(days[cut - 1] - days[position] >= edge for edge in (1 / 48, 2, 10, 45))
                inputs[row, item] = (-decays[0][:lag_steps].sum() - decays[1][:gap_steps].sum()).exp()
            elif position < cut + 4:
                targets[row, item] = 0.7 ** (position - cut)
    dense = to_dense(interactions)
    adjacency = 3 * (4 / 3) ** 0.5 * reference.normalize_adjacency(dense)
    adjacency[users] = 0
    _, item_layers = reference.compute_lightgcn_layers(
        adjacency, torch.zeros(USER_COUNT, DIM).double(), parameters["encoder.item_embeddings"], 3
    )
    scores = reference.compute_next_event_scores(
        dense,
        inputs,
        to_dense(data.graph.links),
        item_layers * id_draws[0],
        parameters["input_offsets"] * id_draws[0],
        parameters["item_bias"],
        parameters["sequence_encoder.attribute_embeddings"],
    )
    expected = reference.compute_softmax_loss(
        scores, dense, targets / targets.sum(), inputs + targets, negative_draws[0].tolist()
    )
    assert_loss_and_gradients_match(model, loss, parameters, expected)
