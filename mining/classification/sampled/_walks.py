"""DYCOS's random walks over edges and keywords."""

from typing import NamedTuple

import numpy as np

from ....state.compute.arrays import Array
from ....state.compute.jit import kernel, non_allocating_kernel
from ....state.compute.rng import draw_random_bits

_MAX_CACHED_CANDIDATES = 1 << 20


class IndexLists(NamedTuple):
    """A ragged array in which row `i` is `items[starts[i] : starts[i] + lengths[i]]`."""

    starts: Array
    lengths: Array
    items: Array


class WalkGraph(NamedTuple):
    """Every field is indexed by node slot."""

    neighbours: IndexLists
    words: IndexLists
    keyword_nodes: IndexLists
    voter_classes: Array
    node_hashes: Array


class WalkParameters(NamedTuple):
    walk_count: int
    hop_count: int
    top_q: int
    structural_probability: float
    class_count: int


@non_allocating_kernel
def _draw_uniform(state: Array) -> float:
    """Return a number in [0, 1), and advance `state`."""
    state[0], bits = draw_random_bits(state[0])
    return float(bits >> np.uint64(11)) / 2.0**53


@non_allocating_kernel
def _find_content_neighbours(node: int, graph: WalkGraph, path_counts: Array, output: Array) -> int:
    """Fill `output` with (node, path count) for the most node-keyword-node paths from `node`. Returns their number.

    `path_counts` is a scratch buffer, which is zero before and after.
    """
    words, keyword_nodes, hashes = graph.words, graph.keyword_nodes, graph.node_hashes
    count = 0
    for is_selecting in range(2):
        for i in range(words.starts[node], words.starts[node] + words.lengths[node]):
            word = words.items[i]
            for j in range(keyword_nodes.starts[word], keyword_nodes.starts[word] + keyword_nodes.lengths[word]):
                other = keyword_nodes.items[j]
                if not is_selecting:
                    path_counts[other] += 1
                    continue
                path_count, path_counts[other] = path_counts[other], 0
                if path_count == 0 or other == node:
                    continue
                rank = count
                while rank > 0 and (
                    path_count > output[rank - 1, 1]
                    or (path_count == output[rank - 1, 1] and hashes[other] < hashes[output[rank - 1, 0]])
                ):
                    rank -= 1
                if rank < len(output):
                    count = min(count + 1, len(output))
                    for k in range(count - 1, rank, -1):
                        output[k, 0], output[k, 1] = output[k - 1, 0], output[k - 1, 1]
                    output[rank, 0], output[rank, 1] = other, path_count
    return count


@kernel
def count_walk_votes(
    nodes: Array, graph: WalkGraph, parameters: WalkParameters, scratch: Array, classes: Array, fractions: Array
) -> None:
    """Walk from each of `nodes`, and write the most visited `classes` and their `fractions` of the votes."""
    walk_count, hop_count, top_q, structural_probability, class_count = parameters
    (starts, degrees, neighbours), voter_classes, hashes = graph.neighbours, graph.voter_classes, graph.node_hashes
    state = np.empty(1, np.uint64)
    # Walks revisit nodes, so content neighbours go in a direct-mapped cache. A header is (node, candidate count).
    cache_size = min(_MAX_CACHED_CANDIDATES // top_q, len(degrees))
    cache, headers = np.empty((cache_size, top_q, 2), np.int32), np.full((cache_size, 2), -1, np.int32)
    votes, visited = np.zeros(class_count), np.empty(class_count, np.int32)
    for row in range(len(nodes)):
        vote_count = visited_count = 0
        for walk in range(walk_count):
            # Each walk has its own seed, so a change that diverts one walk does not affect the others.
            seed = np.uint64(hashes[nodes[row]]) * np.uint64(0xD1342543DE82EF95)
            state[0], node = seed + (np.uint64(walk) << np.uint64(40)), np.int64(nodes[row])
            for _ in range(hop_count):
                is_structural, uniform = _draw_uniform(state) < structural_probability, _draw_uniform(state)
                candidate_count, bucket = 0, node % cache_size
                if not (is_structural and degrees[node]):
                    if headers[bucket, 0] != node:
                        headers[bucket, 0] = node
                        headers[bucket, 1] = _find_content_neighbours(node, graph, scratch, cache[bucket])
                    candidate_count = headers[bucket, 1]
                if candidate_count:
                    path_count = 0
                    for i in range(candidate_count):
                        path_count += cache[bucket, i, 1]
                    remaining, index = int(uniform * path_count), 0
                    while remaining >= cache[bucket, index, 1]:
                        remaining -= cache[bucket, index, 1]
                        index += 1
                    node = np.int64(cache[bucket, index, 0])
                elif degrees[node]:
                    node = np.int64(neighbours[starts[node] + int(uniform * degrees[node])])
                else:
                    break
                label = voter_classes[node]
                if label >= 0:
                    if votes[label] == 0:
                        visited[visited_count] = label
                        visited_count += 1
                        # A pseudorandom fraction of a vote breaks ties.
                        votes[label] = (1 + np.sin(hashes[nodes[row]] + 1e3 * label)) / 4
                    votes[label] += 1
                    vote_count += 1
        for rank in range(min(classes.shape[1], visited_count)):
            top = visited[0]
            for i in range(visited_count):
                if votes[visited[i]] > votes[top]:
                    top = visited[i]
            classes[row, rank], fractions[row, rank], votes[top] = top, int(votes[top]) / vote_count, 0
        for i in range(visited_count):
            votes[visited[i]] = 0
