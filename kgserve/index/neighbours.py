"""One traversal of the seeds' neighbours, shared by both kNN components and their candidate generator."""

from typing import NamedTuple

import numpy as np

from kgserve.index.arrays import CsrMatrix, Floats, Ints, Mask, Rows
from kgserve.index.kernels import compile_kernel, get_scratch_array
from kgserve.index.query import QueryBatch
from kgserve.index.tables import ItemTable

EPSILON = np.float32(1e-20)


class Neighbours(NamedTuple):
    """The rows that each user's seeds reach, with sums of squared seed weight times edge weight."""

    indptr: Ints
    rows: Rows
    item_sums: Floats
    attribute_sums: Floats  # over the pruned graph, so only for retrieval and normalisation
    item_normalizers: Floats  # for each user
    attribute_normalizers: Floats


class _Graphs(NamedTuple):
    items: CsrMatrix
    attributes: CsrMatrix
    attribute_items: CsrMatrix
    links: Rows
    knn_weights: Floats
    is_changed: Mask


def get_item_graph(query: QueryBatch) -> CsrMatrix:
    graph: CsrMatrix = getattr(query.overlay.version.graphs, query.profile.item_knn_graph)
    return graph


def compute_neighbour_limits(query: QueryBatch) -> Ints:
    """Return the number of neighbours per seed for each user, which bounds the cost of a long history."""
    return query.context.formula.edge_budget // (query.count_seeds() + 1)


def find_neighbours(query: QueryBatch) -> Neighbours:
    return traverse_neighbours(query, query.seeds, compute_neighbour_limits(query))


def traverse_neighbours(query: QueryBatch, seeds: CsrMatrix, neighbour_limits: Ints) -> Neighbours:
    overlay, profile = query.overlay, query.profile
    graphs = overlay.version.graphs
    item_limits = neighbour_limits * bool(profile.weights.get("item_knn"))
    attribute_limits = neighbour_limits // query.context.formula.attribute_edge_divisor
    return Neighbours(
        *_accumulate_neighbour_scores(
            seeds,
            item_limits,
            attribute_limits if profile.weights.get("attribute_knn") else attribute_limits[:0],
            profile.item_knn_normalizer == "top_score",
            overlay.items,
            _Graphs(
                get_item_graph(query),
                graphs.attributes,
                graphs.attribute_items,
                overlay.links,
                overlay.knn_weights,
                overlay.is_changed,
            ),
            get_scratch_array(2 * overlay.row_count, np.float32)[: 2 * overlay.row_count].reshape(-1, 2),
        )
    )


@compile_kernel
def _count_edges(graph: CsrMatrix, row: int, limit: int) -> int:
    return min(limit, graph.indptr[row + 1] - graph.indptr[row]) if row + 1 < len(graph.indptr) else 0


@compile_kernel
def _add_edges(
    graph: CsrMatrix, row: int, limit: int, weight: float, column: int, sums: Floats, rows: Rows, count: int
) -> int:
    """Add the first `limit` edges of `row` to `sums[:, column]`, and append newly reached rows to `rows`."""
    edge_count = _count_edges(graph, row, limit)
    if edge_count:
        for edge in range(np.uint64(graph.indptr[row]), np.uint64(graph.indptr[row] + edge_count)):
            neighbour = np.uint32(graph.indices[edge])
            rows[np.uint64(count)] = neighbour
            count += sums[neighbour, 0] + sums[neighbour, 1] == 0
            sums[neighbour, column] += max(weight * graph.data[edge], np.float32(1e-30))
    return count


@compile_kernel
def _bound_neighbour_count(seeds: CsrMatrix, item_limits: Ints, graphs: _Graphs) -> int:
    """Return an upper bound of the number of (user, reached row) pairs."""
    row_count, total = len(graphs.is_changed), 1
    for user in range(len(item_limits)):
        count = 0
        for row in seeds.indices[seeds.indptr[user] : seeds.indptr[user + 1]]:
            count += _count_edges(graphs.items, row, item_limits[user])
            count += row_count if graphs.is_changed[row] else _count_edges(graphs.attributes, row, row_count)
        total += min(count, row_count)
    return total


@compile_kernel
def _accumulate_neighbour_scores(
    seeds: CsrMatrix,
    item_limits: Ints,
    attribute_limits: Ints,
    normalize_by_top_score: bool,
    items: ItemTable,
    graphs: _Graphs,
    sums: Floats,
) -> tuple[Ints, Rows, Floats, Floats, Floats, Floats]:
    """Return the fields of `Neighbours`. An empty `attribute_limits` disables the attribute graph."""
    user_count, capacity = len(item_limits), _bound_neighbour_count(seeds, item_limits, graphs)
    indptr, rows = np.zeros(user_count + 1, np.int64), np.empty(capacity, np.int32)
    item_sums, attribute_sums = np.empty(capacity, np.float32), np.empty(capacity, np.float32)
    item_normalizers, attribute_normalizers = (
        np.empty(user_count, np.float32),
        np.empty(user_count, np.float32),
    )
    attribute_items, count = graphs.attribute_items, 0
    for user in range(user_count):
        max_weight = max_item_sum = max_attribute_sum = EPSILON
        for entry in range(seeds.indptr[user], seeds.indptr[user + 1]):
            row, weight = seeds.indices[entry], np.square(seeds.data[entry])
            if weight <= 0:
                continue
            max_weight = max(max_weight, weight)
            count = _add_edges(graphs.items, row, item_limits[user], weight, 0, sums, rows, count)
            if not len(attribute_limits):
                continue
            is_changed = graphs.is_changed[row]
            if not is_changed:
                count = _add_edges(
                    graphs.attributes, row, attribute_limits[user], weight, 1, sums, rows, count
                )
            for link in range(items.link_spans[row, 0], items.link_spans[row, 2]):
                attribute = graphs.links[link]
                link_weight = weight * items.source_weight[row] * graphs.knn_weights[attribute]
                # The pruned graph may lack every edge of an attribute, so the normaliser is at least half
                # the sum that one shared attribute gives an item like the seed.
                max_attribute_sum = max(
                    max_attribute_sum, np.float32(0.5) * link_weight * items.target_weight[row]
                )
                # The stored edges of a changed row are stale, so it uses the inverted index.
                if is_changed and link_weight > 0 and attribute + 1 < len(attribute_items.indptr):
                    for edge in range(
                        attribute_items.indptr[attribute], attribute_items.indptr[attribute + 1]
                    ):
                        neighbour = attribute_items.indices[edge]
                        rows[count] = neighbour
                        count += sums[neighbour, 0] + sums[neighbour, 1] == 0
                        sums[neighbour, 1] += link_weight * items.target_weight[neighbour]
        # A seed is not its own neighbour for normalisation: negating its sums keeps it out of the maxima.
        for row in seeds.indices[seeds.indptr[user] : seeds.indptr[user + 1]]:
            sums[row, 0], sums[row, 1] = -abs(sums[row, 0]), -abs(sums[row, 1])
        for entry in range(np.uint64(indptr[user]), np.uint64(count)):
            neighbour = np.uint32(rows[entry])
            item_sum, attribute_sum = sums[neighbour, 0], sums[neighbour, 1]
            max_item_sum, max_attribute_sum = (
                max(max_item_sum, item_sum),
                max(max_attribute_sum, attribute_sum),
            )
            item_sums[entry], attribute_sums[entry] = abs(item_sum), abs(attribute_sum)
            sums[neighbour, 0] = sums[neighbour, 1] = 0
        indptr[user + 1] = count
        item_normalizers[user] = max_item_sum if normalize_by_top_score else max_weight
        attribute_normalizers[user] = max_attribute_sum
    return (
        indptr,
        rows[:count],
        item_sums[:count],
        attribute_sums[:count],
        item_normalizers,
        attribute_normalizers,
    )
