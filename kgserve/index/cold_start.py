"""Embeddings for an item from its attributes alone, without training."""

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, concatenate_ranges, expand_indptr
from kgserve.index.kernels import multiply_csr_dense
from kgserve.index.text import compute_inverse_norms, get_term_weights
from kgserve.index.version import Version

IMPUTED_FIELDS = ("cf", "cf_input", "bias", "log_popularity")


def encode_item_attributes(
    version: Version, links: CsrMatrix, id_embeddings: Floats, popularity_factors: Floats
) -> dict[str, Floats]:
    """Compute the `ItemTable` fields that depend on `links`, an [items, attributes] binary matrix."""
    attributes, formula = version.attributes, version.manifest.formula
    embedded, link_weights = _select_embedded_links(links, len(attributes.embeddings))
    link_counts = np.maximum(np.diff(links.indptr), 1)
    entry_weights = link_weights[expand_indptr(embedded.indptr)] * attributes.item_weight[embedded.indices]
    embeddings = np.zeros((links.row_count, version.items.attribute.shape[1]), np.float32)
    if len(entry_weights):
        embeddings += multiply_csr_dense(embedded._replace(data=entry_weights), attributes.embeddings)
    embeddings[:, : id_embeddings.shape[1]] += id_embeddings
    if formula.unit_length:
        embeddings = _normalize_rows(embeddings)
    term_weights = get_term_weights(attributes.term_weight, links.indices, formula.new_term_weight)
    return {
        "attribute": embeddings,
        "inverse_term_norm": compute_inverse_norms(links._replace(data=term_weights)),
        "link_weight": link_weights,
        "source_weight": np.asarray(link_counts**-formula.source_power, np.float32),
        "target_weight": np.asarray(
            link_counts**-formula.target_power * np.maximum(popularity_factors, 1), np.float32
        ),
    }


def _select_embedded_links(links: CsrMatrix, embedding_count: int) -> tuple[CsrMatrix, Floats]:
    """Return the links to attributes that have an embedding, and the weight of each item's links."""
    embedded = links.select_entries(links.indices < embedding_count)
    return embedded, np.maximum(np.diff(embedded.indptr), 1).astype(np.float32) ** -0.5


def _normalize_rows(vectors: Floats) -> Floats:
    normalized: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return normalized


def _encode_cf_embeddings(version: Version, links: CsrMatrix) -> dict[str, Floats]:
    """Return `cf` and `cf_input` as training computes them for an item whose id embedding is dropped."""
    table = version.attributes.cf_embeddings
    embedded, link_weights = _select_embedded_links(links, len(table))
    sums = multiply_csr_dense(embedded, table) * link_weights[:, None]
    return {"cf": _normalize_rows(sums), "cf_input": sums}


def impute_embeddings(
    version: Version, links: CsrMatrix, fields: tuple[str, ...] = IMPUTED_FIELDS
) -> dict[str, Floats]:
    """Impute `fields` as the weighted mean over the trained items that share an attribute in `links`.

    An attribute's weight is the inverse root of its item count, since a rare attribute is more specific.
    An item without donors gets zero embeddings and the minimum of each scalar field. If the model has learned
    the attributes' part of the embeddings, that part is used instead of the mean.
    """
    learned = _encode_cf_embeddings(version, links) if len(version.attributes.cf_embeddings) else {}
    attribute_items = version.graphs.attribute_items
    links = links.select_entries(links.indices < attribute_items.row_count)
    attributes, columns = np.unique(links.indices, return_inverse=True)
    links = CsrMatrix.from_indices(links.indptr, columns)
    begins = attribute_items.indptr[attributes]
    item_counts = attribute_items.indptr[attributes + 1] - begins
    donor_counts = np.minimum(item_counts, version.manifest.formula.donor_limit)
    indptr, entries = concatenate_ranges(begins, begins + donor_counts)
    divisors = (donor_counts * np.sqrt(item_counts)).repeat(donor_counts).astype(np.float32)
    donors = CsrMatrix(indptr, attribute_items.indices[entries], attribute_items.data[entries] / divisors)
    totals = multiply_csr_dense(links, donors.sum_rows()[:, None])

    imputed: dict[str, Floats] = {}
    for name in fields:
        if name in learned:
            imputed[name] = learned[name]
            continue
        array = getattr(version.items, name)
        sums = multiply_csr_dense(
            links, multiply_csr_dense(donors, array[:, None] if array.ndim == 1 else array)
        )
        means = sums / np.maximum(totals, np.float32(1e-30))
        values = np.where(totals[:, 0] > 0, means[:, 0], array.min()) if array.ndim == 1 else means
        imputed[name] = values.astype(np.float32)
    return imputed
