"""The knowledge graph as an item-attribute matrix and a list of triples."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from kgserve.index.arrays import Ints, Rows

ENTITY_BITS = 40
"""An attribute's key is its relation key, shifted left by this many bits, plus its entity key."""
TOKEN_RELATION_KEY = 0
"""The store never assigns this key, and its name is `index.text.TOKEN_RELATION`."""


@dataclass(frozen=True)
class KnowledgeGraph:
    """An attribute is a (relation, entity) pair, so that year=1994 and pages=1994 are distinct."""

    links: Any  # binary CSR [rows, attributes]; in each row the derived links come first
    derived_counts: Ints  # per row, the number of links that are derived from other items' links to it
    shared_count: int  # attributes below this index are on two or more items, and get embeddings
    relations: Ints
    entities: Ints
    names: list[tuple[str, str]]
    triples: NDArray[np.int64]  # [triples, 3]: head, relation, tail, for TransE
    nodes: Ints  # each attribute's node in `triples`, where the first nodes are the rows

    @property
    def keys(self) -> Ints:
        """A key for each attribute that is stable across training runs."""
        entities, tokens = self.entities.copy(), np.flatnonzero(self.relations == TOKEN_RELATION_KEY)
        digests = (xxh3_64_intdigest(self.names[token][1].encode()) for token in tokens.tolist())
        entities[tokens] = [digest % (1 << ENTITY_BITS) for digest in digests]
        return self.relations << ENTITY_BITS | entities

    @classmethod
    def create_empty(cls, row_count: int) -> "KnowledgeGraph":
        empty = np.empty((0, 3), np.int64)
        return build_graph(row_count, empty, np.empty(0, np.int32), np.empty(0, np.int64), empty, {}, {})


def build_graph(
    row_count: int,
    links: NDArray[np.int64],
    item_rows: Rows,
    item_entities: Ints,
    triples: NDArray[np.int64],
    relation_names: Any,
    entity_names: Any,
) -> KnowledgeGraph:
    """Build the graph from (row, relation, entity) `links` and (entity, relation, entity) `triples`.

    `item_entities` has the entity that represents each item, or 0.
    """
    max_entity = max(keys.max(initial=0) for keys in (links, item_entities, triples))
    row_of_entity = np.full(max_entity + 1, -1)
    row_of_entity[item_entities], row_of_entity[0] = item_rows, -1

    # If item A links to item B, such as its sequel, B gets the same attribute as a derived link.
    # Otherwise the two would have no attribute in common.
    item_links = links[row_of_entity[links[:, 2]] >= 0]
    all_links = np.concatenate([links, np.column_stack([row_of_entity[item_links[:, 2]], item_links[:, 1:]])])
    keys, attributes = np.unique(all_links[:, 1] << ENTITY_BITS | all_links[:, 2], return_inverse=True)
    _, distinct = np.unique(all_links[:, 0] * len(keys) + attributes, return_index=True)
    link_rows, attributes, is_explicit = all_links[distinct, 0], attributes[distinct], distinct < len(links)

    is_singleton = np.bincount(attributes, minlength=len(keys)) < 2
    attribute_order = np.argsort(is_singleton, kind="stable")
    keys, attributes = keys[attribute_order], np.argsort(attribute_order)[attributes]
    link_order = np.lexsort((attributes, is_explicit, link_rows))
    indptr = np.searchsorted(link_rows[link_order], np.arange(row_count + 1))
    values = np.ones(len(link_order), np.float32)
    relations, entities = keys >> ENTITY_BITS, keys & (1 << ENTITY_BITS) - 1

    node_of_entity = np.where(row_of_entity >= 0, row_of_entity, row_count + np.arange(len(row_of_entity)))
    entity_triples = np.column_stack(
        [node_of_entity[triples[:, 0]], triples[:, 1], node_of_entity[triples[:, 2]]]
    )
    link_triples = np.column_stack([links[:, :2], node_of_entity[links[:, 2]]])
    link_triples = link_triples[~np.isin(_hash_triples(link_triples), _hash_triples(entity_triples))]
    return KnowledgeGraph(
        links=sp.csr_array((values, attributes[link_order], indptr), (row_count, len(keys))),
        derived_counts=np.bincount(link_rows[~is_explicit], minlength=row_count),
        shared_count=int(np.count_nonzero(~is_singleton)),
        relations=relations,
        entities=entities,
        names=[
            (relation_names[relation], entity_names[entity])
            for relation, entity in zip(relations.tolist(), entities.tolist(), strict=True)
        ],
        triples=np.concatenate([entity_triples, link_triples]),
        nodes=node_of_entity[entities],
    )


def _hash_triples(triples: NDArray[np.int64]) -> Ints:
    """Return a hash of each triple that is symmetric in head and tail."""
    nodes = np.sort(triples[:, ::2], axis=1)
    return (nodes[:, 0] * 1_000_000_007 + nodes[:, 1]) * 1_000_003 + triples[:, 1]


def build_token_links(
    item_tokens: Iterable[list[str]], item_rows: Rows, first_entity: int
) -> tuple[NDArray[np.int64], list[str]]:
    """Return a (row, relation, entity) link for each token of each item, and the names of those entities.

    The entities are numbered from `first_entity`.
    """
    entities: dict[str, int] = {}
    token_counts, link_entities = [], array("q")
    for tokens in item_tokens:
        token_counts.append(len(tokens))
        link_entities.extend(entities.setdefault(token, first_entity + len(entities)) for token in tokens)
    relations = np.full(len(link_entities), TOKEN_RELATION_KEY)
    return np.column_stack([item_rows.repeat(token_counts), relations, link_entities]), list(entities)
