"""The arrays of a model version. A field's name is part of its file name, so a rename needs a migration."""

from typing import NamedTuple

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Mask


class ItemTable(NamedTuple):
    """One row for each product. The variants of a product share its row."""

    cf: Floats  # [rows, cf_dim]: i_cf, the output embedding
    cf_input: Floats  # [rows, cf_dim]: the input embedding, which the item adds to u_cf
    bias: Floats
    log_popularity: Floats  # at training time, relative to the most popular row
    has_few_users: Mask  # the collaborative embedding could reveal one user's history
    attribute: Floats  # [rows, attribute_dim]: i
    id_embedding: Floats  # the part of i that is independent of links; zero columns if there is none
    link_spans: Ints  # [rows, 3]: offsets in `links` of the derived links, the stated links and the end
    link_weight: Floats  # the weight of each of the item's links in i and in u
    source_weight: Floats  # the attribute kNN factor of the item as a seed
    target_weight: Floats  # the attribute kNN factor of the item as a candidate
    popularity_factor: Floats  # the part of `target_weight` that depends on popularity
    inverse_term_norm: Floats  # 1 / the L2 norm of the `term_weight` of the item's links, or 0


class AttributeTable(NamedTuple):
    """One row for each (relation, entity) pair. Only the first `len(embeddings)` have embeddings."""

    embeddings: Floats  # [attributes, attribute_dim]
    gate_embeddings: Floats  # the embeddings that ā averages; zero rows if they equal `embeddings`
    user_weight: Floats  # the embedding's factor in u
    item_weight: Floats  # the embedding's factor in i
    knn_weight: Floats  # the attribute's weight in attribute kNN
    term_weight: Floats  # IDF times informativeness, for text similarity; empty if no item has text
    cf_embeddings: Floats  # the attribute's part of `cf` and `cf_input`; zero rows if the model has none


class NeighbourGraphs(NamedTuple):
    """Pruned item-to-item weights, in descending order within each row, and the inverted attribute index."""

    users: CsrMatrix  # from co-occurrence in histories
    attributes: CsrMatrix  # from shared attributes
    orders: CsrMatrix  # from co-occurrence in orders
    attribute_items: CsrMatrix  # rows by descending popularity; data is 1 for a cold-start donor, else 0
