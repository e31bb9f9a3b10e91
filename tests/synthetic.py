"""Small synthetic model versions, built without torch."""

import numpy as np
import scipy.sparse as sp

from kgserve.index.manifest import Formula
from kgserve.index.version_files import save_version
from kgserve.trainer.data.graph import build_graph
from kgserve.trainer.models.embeddings import ExportedEmbeddings
from kgserve.trainer.models.paths import PathsConfig, fit_paths
from kgserve.trainer.training.assembly import assemble_version, set_component_weights


def _normalize_l2(vectors):
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)).astype(np.float32)


def _build_binary_matrix(lists, row_of):
    pairs = {(index, row_of[item]) for index, items in enumerate(lists) for item in items}
    list_indices, rows = np.array(sorted(pairs), np.int64).reshape(-1, 2).T
    return sp.csr_array((np.ones(len(rows), np.float32), (list_indices, rows)), (len(lists), len(row_of)))


def make_version(item_ids, links, histories, orders=(), seed=0, **manifest):
    """`links` maps an item id to (relation, entity) pairs; `histories` and `orders` are lists of item ids.

    The vectors are random projections of each item's users and attributes, so similar items are close.
    """
    random, row_of = np.random.default_rng(seed), {item: row for row, item in enumerate(item_ids)}
    names = sorted({"", *(name for pairs in links.values() for pair in pairs for name in pair)})
    key = {name: number for number, name in enumerate(names)}
    keyed_links = [(row_of[item], key[r], key[e]) for item, pairs in links.items() for r, e in pairs]
    rows, no_triples = np.arange(len(item_ids), dtype=np.int32), np.empty((0, 3), np.int64)
    graph = build_graph(
        len(rows),
        np.array(keyed_links, np.int64).reshape(-1, 3),
        rows,
        np.zeros(len(rows), int),
        no_triples,
        names,
        names,
    )
    interactions = _build_binary_matrix(list(histories), row_of)
    cf = _normalize_l2(interactions.T @ _normalize_l2(interactions @ random.normal(size=(len(rows), 24))))
    attributes = _normalize_l2(random.normal(size=(graph.shared_count, 16)))
    attribute, ones = (
        _normalize_l2(graph.links[:, : graph.shared_count] @ attributes),
        np.ones(graph.shared_count, np.float32),
    )
    vectors = ExportedEmbeddings(
        cf=cf,
        bias=2 * ExportedEmbeddings.from_popularity(interactions).bias,
        cf_input=cf,
        attribute=attribute,
        id_embedding=np.zeros_like(attribute),
        attribute_embeddings=attributes,
        gate_embeddings=attributes[:0],
        user_weight=ones,
        item_weight=ones,
        mean_user=attribute.mean(axis=0),
        formula=Formula(cf_length=4, attribute_length=2),
    )
    paths = fit_paths(interactions, _build_binary_matrix(list(orders), row_of), graph, PathsConfig())
    version = assemble_version(
        list(item_ids), rows, interactions, graph, vectors, paths, np.zeros_like(vectors.bias)
    )
    return set_component_weights(version, {"item_knn": 8, "attribute_knn": 1}).replace_manifest(**manifest)


def write_version(directory, item_ids, links, histories, **options):
    """Save `make_version`, named after the directory unless `name` is given."""
    version = make_version(item_ids, links, histories, **{"name": directory.name, **options})
    save_version(version, directory)
    return version
