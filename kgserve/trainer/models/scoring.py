"""The differentiable score y. kgserve.index computes the same formula for serving."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

DotProduct = Callable[[Tensor, Tensor], Tensor]
"""Multiplies user embeddings by item embeddings: row by row, for all pairs, or for a sparse set of pairs."""


class UserEmbeddings(NamedTuple):
    cf: Tensor  # u_cf
    attribute: Tensor  # u; no columns if the model has no attribute head
    gate: Tensor  # ā; no columns if the model has no gate

    def select_rows(self, rows: Tensor) -> "UserEmbeddings":
        return UserEmbeddings(*(tensor.index_select(0, rows) for tensor in self))

    def subtract_mean_user(self, mean_user: Tensor) -> "UserEmbeddings":
        """Replace u with u − mean(u), whose product with i is g − s_i."""
        return self._replace(attribute=self.attribute - mean_user)


class ItemEmbeddings(NamedTuple):
    cf: Tensor  # i_cf
    attribute: Tensor  # i; no columns if the model has no attribute head
    bias: Tensor

    def select_rows(self, rows: Tensor) -> "ItemEmbeddings":
        return ItemEmbeddings(*(tensor.index_select(0, rows) for tensor in self))


def compute_scores(
    users: UserEmbeddings, items: ItemEmbeddings, bias: Tensor, dot: DotProduct
) -> tuple[Tensor, Tensor | None]:
    """Return y = u_cf·i_cf + bias + g·σ(h) (KGCR eq. 10 and 20), and h if the model has a gate.

    `bias` must broadcast to the shape that `dot` returns.
    """
    y = dot(users.cf, items.cf) + bias
    if not items.attribute.shape[1]:
        return y, None
    g = dot(users.attribute, items.attribute)
    if not users.gate.shape[1]:
        return y + g, None
    h = dot(users.gate, items.attribute)
    return torch.addcmul(y, g, h.sigmoid()), h
