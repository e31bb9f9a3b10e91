"""Fitting the weights for lag and time gap, with the embeddings frozen.

They are fitted on held-out events. On training events the best weights are nearly uniform, because a whole
history identifies a user whose next item the embeddings have memorized.
"""

import torch
from torch.nn.functional import softplus

from kgserve.trainer.data.sequences import NextEventCases
from kgserve.trainer.models.base import EmbeddingModel
from kgserve.trainer.models.encoders.sequence import SequenceEncoder
from kgserve.trainer.models.losses.sampled_softmax import NegativeSampler
from kgserve.trainer.models.matrix_operations import SparseMatrix, dot_all_pairs, dot_rowwise
from kgserve.trainer.models.scoring import compute_scores

STEP_COUNT, LEARNING_RATE, NEGATIVE_COUNT = 20, 0.15, 256
RIDGE = 2
"""The penalty on a decay's squared change, relative to the sum of the cases' losses."""
INITIAL_SCALE = 0.8
"""The scores are multiplied by a fitted scale, since they are overconfident on held-out events."""


def fit_sequence_weights(model: EmbeddingModel, encoder: SequenceEncoder, cases: NextEventCases) -> None:
    """Minimize the sampled softmax loss on `cases` over the decays of `encoder`, which stay non-negative."""
    if not len(cases.target_rows):
        return
    with torch.no_grad():
        encoded = model.eval().encode_items()
        mean_user = model.compute_mean_user(model.encode_users(encoded))
    inputs, steps = (
        SparseMatrix.from_scipy(cases.inputs.weights, model.device),
        encoder.find_steps(cases.inputs),
    )
    sampler = NegativeSampler(model.interactions, NEGATIVE_COUNT, model.device)
    items = encoded.outputs._replace(bias=encoded.outputs.bias.detach())
    targets = items.select_rows(torch.from_numpy(cases.target_rows).to(model.device))

    decays: list[torch.Tensor] = [encoder.lag_decay.decays, encoder.gap_decay.decays]
    initial_decays = torch.cat(decays)
    scale = torch.tensor(INITIAL_SCALE, device=model.device)
    parameters = [tensor.requires_grad_() for tensor in (*decays, scale)]
    optimizer = torch.optim.Adam(parameters, betas=(0.7, 0.99))
    for step in range(STEP_COUNT):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEP_COUNT)
        users = model.encode_users(
            encoded, inputs.with_values(inputs.values * encoder.compute_weights(*steps))
        )
        users = users.subtract_mean_user(mean_user)
        users = users._replace(cf=scale * users.cf, attribute=scale * users.attribute)
        negative_rows = sampler.sample_rows()
        negatives = items.select_rows(negative_rows)
        negative_bias = negatives.bias - sampler.log_probabilities[negative_rows]
        negative_logits, _ = compute_scores(users, negatives, negative_bias, dot_all_pairs)
        target_logits, _ = compute_scores(users, targets, targets.bias, dot_rowwise)
        loss = softplus(negative_logits.logsumexp(dim=1) - target_logits).sum()
        optimizer.zero_grad()
        torch.autograd.backward(loss + RIDGE * (torch.cat(decays) - initial_decays).square().sum())
        optimizer.step()
        for parameter in parameters:
            parameter.data.clamp_(min=0)
    for parameter in decays:
        parameter.requires_grad_(False)
