"""The models' equations with dense float64 matrices and stock autograd. Nothing here imports kgserve."""

import torch
from torch.nn.functional import leaky_relu, logsigmoid, normalize


def normalize_adjacency(interactions):
    user_degrees, item_degrees = interactions.sum(1, keepdim=True), interactions.sum(0, keepdim=True)
    return interactions / (user_degrees * item_degrees).sqrt()


def compute_lightgcn_layers(adjacency, users, items, layer_count):
    """Return the stacked user layers and item layers, 0 to `layer_count`."""
    user_layers, item_layers = [users], [items]
    for _ in range(layer_count):
        users, items = adjacency @ items, adjacency.T @ users
        user_layers.append(users)
        item_layers.append(items)
    return torch.stack(user_layers), torch.stack(item_layers)


def aggregate_entities(items, entities, relations, attention_weight, links):
    """Return x_i + Σ α_e x_e, where α = softmax LeakyReLU(r_eᵀ W [x_e ‖ x_i]) over the item's links."""
    outputs = []
    for item, item_links in zip(items, links, strict=True):
        linked = item_links.nonzero().flatten()
        concatenated = torch.cat([entities[linked], item.expand(len(linked), -1)], dim=1)
        logits = leaky_relu((relations[linked] @ attention_weight * concatenated).sum(1), 0.2)
        outputs.append(item + logits.softmax(0) @ entities[linked])
    return torch.stack(outputs)


def compute_info_nce(first, second, temperature):
    similarities = (normalize(first) @ normalize(second).T / temperature).exp()
    return -(similarities.diag() / similarities.sum(1)).log().mean()


def compute_default_scores(interactions, inputs, links, item_layers, offsets, bias, attributes):
    """Return y and h [users, items] of the default recipe for the histories `inputs`, at temperature 0.12."""
    popularity = (interactions > 0).sum(0).double()
    input_embeddings = (item_layers[:-1].sum(0) + 2 * offsets) / popularity[:, None] ** 0.3
    cf = normalize(inputs @ input_embeddings) @ normalize(item_layers.sum(0)).T / 0.12
    prior = 0.3 * (popularity.log() - popularity.log().mean())

    link_weights = links / links.sum(1, keepdim=True).sqrt()
    user_attributes, items = inputs @ link_weights, normalize(link_weights @ attributes)
    users = 0.5 * normalize(user_attributes @ attributes) / 0.12
    g = (users - users.mean(0).detach()) @ items.T
    h = normalize(user_attributes, p=1) @ attributes @ items.T
    return cf + bias + prior + g * h.sigmoid(), h


def compute_next_event_scores(interactions, inputs, links, item_layers, offsets, bias, attributes):
    """Return y [inputs, items] without the attribute term, where `attributes` are part of i_cf."""
    popularity = (interactions > 0).sum(0).double()
    attribute_sums = normalize(links) @ attributes
    input_embeddings = (item_layers[:-1].sum(0) + 2 * offsets + attribute_sums) / popularity[:, None] ** 0.3
    cf = normalize(inputs @ input_embeddings) @ normalize(item_layers.sum(0) + attribute_sums).T / 0.12
    return cf + bias + 0.3 * (popularity.log() - popularity.log().mean())


def compute_softmax_loss(scores, interactions, target_weights, excluded, negatives):
    """Return each target's weighted cross-entropy against the `negatives` outside its row of `excluded`."""
    sampling_weights = (interactions > 0).sum(0).double().sqrt()
    probabilities = len(negatives) * sampling_weights / sampling_weights.sum()
    assert probabilities.max() < 1
    logits, loss = scores - probabilities.log(), 0
    for row, item in target_weights.nonzero().tolist():
        classes = [item, *(negative for negative in negatives if not excluded[row, negative])]
        loss = loss - target_weights[row, item] * logits[row, classes].log_softmax(0)[0]
    return loss


def compute_denoising_loss(scores, interactions, input_mask, negatives):
    weights = (interactions / (interactions > 0).sum(1, keepdim=True)).sqrt()
    weights = weights / weights.sum() * torch.where(input_mask, 0.7, 1.0)
    return compute_softmax_loss(scores, interactions, weights, interactions, negatives)


def compute_gate_loss(h, interactions, negative_of_user, margin):
    """Return KGCR eq. 15, averaged over the interactions."""
    users, items = interactions.nonzero().T
    return (h[users, items].sigmoid() - h[users, negative_of_user[users]].sigmoid() - margin).relu().mean()


def compute_bpr_loss(scores, users, positives, negatives):
    return -logsigmoid(scores[users, positives] - scores[users, negatives]).mean()
