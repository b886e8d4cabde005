"""A sample of the pairs that were unlinked at the split time, and their outcomes."""

from typing import NamedTuple

import numpy as np

from ...state.compute.arrays import Array
from ...state.snapshot import Matrix
from ...state.time.duration import MAX_TIME
from ..linalg.sparse_products import binarize_matrix, gather_entries, get_coordinates, split_by_cost, to_compact_csr
from ..supervised.temporal_split import TimedLinks

_MAX_LINKED_PAIRS, _MAX_NEAR_PAIRS, _MAX_FAR_PAIRS = 30_000, 40_000, 20_000
_ENTRY_CHUNK_SIZE, _MAX_MULTIPLICATIONS = 2_000_000, 500_000_000


class PairSample(NamedTuple):
    """Sampled pairs, as one array for each field."""

    source: Array
    target: Array
    time: Array
    """The time at which the pair linked, or `MAX_TIME`."""
    is_near: Array
    """Whether the pair's distance at the split time was two or three links."""
    common_neighbours: Array
    """The count of common neighbours; between two types, the count of paths of three links."""
    sampling_weight: Array
    """The inverse sampling probability of a pair that never linked, in this pair's stratum (near or far)."""

    @property
    def is_linked(self) -> Array:
        """Whether each pair linked after the split time."""
        return self.time < MAX_TIME

    def select_rows(self, selection: Array) -> PairSample:
        """Return the pairs that `selection`, a mask or an index array, selects."""
        return PairSample(*(column[selection] for column in self))

    def exclude_links(self, links: Matrix) -> PairSample:
        """Return the pairs that are not entries of `links`."""
        return self.select_rows(gather_entries(links, self.source, self.target) == 0)


def build_hop_matrices(known_links: Matrix, is_homogeneous: bool) -> list[Matrix]:
    """Return the three step matrices to distance 3 along `known_links`. If `is_homogeneous`, links are undirected."""
    return (
        [binarize_matrix(known_links + known_links.T)] * 3
        if is_homogeneous
        else [known_links, to_compact_csr(known_links.T), known_links]
    )


def sample_pairs(
    links: TimedLinks,
    split_time: int,
    active_masks: tuple[Array, Array],
    is_homogeneous: bool,
    is_symmetric: bool,
    rng: np.random.Generator,
) -> PairSample:
    """Return the `links` from `split_time` on, and uniform samples of the near and the far pairs that never link.

    Only nodes in `active_masks`, for sources and targets, are used. Sources are processed in random order until a size
    or work limit is reached. If `is_symmetric`, each pair is sampled in one direction only.
    """
    known_links = links.select_rows(links.time < split_time).to_matrix()
    new_links = links.select_rows(
        (links.time >= split_time) & active_masks[0][links.source] & active_masks[1][links.target]
    )
    new_matrix, full_matrix = new_links.to_matrix(), links.to_matrix()
    steps = build_hop_matrices(known_links, is_homogeneous)
    sources, targets = rng.permutation(np.flatnonzero(active_masks[0])), np.flatnonzero(active_masks[1])
    work = np.minimum(steps[0] @ (steps[1] @ np.diff(steps[2].indptr).astype(float)), 2 * steps[2].nnz)[sources]
    far_per_source = min(len(targets), 1 + 4 * _MAX_FAR_PAIRS // max(len(sources), 1))
    codes = new_links.source.astype(np.int64) * links.shape[1] + new_links.target
    linked_parts: list[PairSample] = []
    near_sample, far_sample = _PairReservoir(_MAX_NEAR_PAIRS, rng), _PairReservoir(_MAX_FAR_PAIRS, rng)

    for chunk in split_by_cost(np.minimum(work, 2 * len(targets)) + far_per_source, _ENTRY_CHUNK_SIZE):
        nodes = sources[chunk]
        neighbourhood = _Neighbourhood.from_steps(nodes, steps, is_homogeneous, is_symmetric)
        linked = neighbourhood.build_pairs(*get_coordinates(new_matrix[nodes]))
        indices = np.searchsorted(codes, linked.source.astype(np.int64) * links.shape[1] + linked.target)
        linked_parts.append(linked._replace(time=new_links.time[indices]))
        near_sample.add_pairs(
            neighbourhood.build_pairs(*get_coordinates(neighbourhood.reachable)).exclude_links(full_matrix)
        )
        rows = np.repeat(np.arange(len(nodes)), far_per_source)
        # Systematic sampling from a random start: each target has the same probability, and none is repeated.
        spaced = (
            rng.integers(len(targets), size=len(nodes))[rows] + np.arange(len(rows)) * len(targets) // far_per_source
        )
        random_pairs = neighbourhood.build_pairs(rows, targets[spaced % len(targets)].astype(np.int32)).exclude_links(
            full_matrix
        )
        far_sample.add_pairs(random_pairs.select_rows(~random_pairs.is_near))
        if (
            sum(len(part.time) for part in linked_parts) > _MAX_LINKED_PAIRS
            or work[: chunk.stop].sum() > _MAX_MULTIPLICATIONS
        ):
            break

    pairs = _concatenate_pairs([*linked_parts, *near_sample.samples, *far_sample.samples])
    sampling_weight = np.where(
        pairs.is_near, near_sample.sampling_weight, far_sample.sampling_weight * len(targets) / max(far_per_source, 1)
    )
    return pairs._replace(sampling_weight=sampling_weight).select_rows(np.lexsort((pairs.target, pairs.source)))


class _Neighbourhood(NamedTuple):
    """The targets within three links of each of `nodes`, as one matrix row for each node."""

    nodes: Array
    reachable: Matrix
    common_neighbours: Matrix
    is_homogeneous: bool
    is_symmetric: bool

    @classmethod
    def from_steps(cls, nodes: Array, steps: list[Matrix], is_homogeneous: bool, is_symmetric: bool) -> _Neighbourhood:
        two_hops = to_compact_csr(steps[0][nodes] @ steps[1])
        three_hops = to_compact_csr(two_hops @ steps[2])
        reachable, common_neighbours = (
            (steps[0][nodes] + two_hops + three_hops, two_hops) if is_homogeneous else (three_hops, three_hops)
        )
        return cls(nodes, reachable, common_neighbours, is_homogeneous, is_symmetric)

    def build_pairs(self, rows: Array, targets: Array) -> PairSample:
        sources = self.nodes[rows]
        mask = ~(self.is_homogeneous & (sources == targets))
        if self.is_symmetric:
            # Parity selects the direction, so that a node with a low index is not the source of all its pairs.
            mask &= (sources < targets) == ((sources + targets) % 2 == 0)
        rows, targets = rows[mask], targets[mask]
        is_near = gather_entries(self.reachable, rows, targets) > 0
        common_neighbours = gather_entries(self.common_neighbours, rows, targets)
        return PairSample(
            sources[mask], targets, np.full(len(rows), MAX_TIME), is_near, common_neighbours, np.ones(len(rows))
        )


class _PairReservoir:
    """A reservoir sample of the added pairs: those with the lowest random keys."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._size, self._rng, self._keys, self._added_count = size, rng, np.empty(0), 0
        self.samples: list[PairSample] = []

    @property
    def sampling_weight(self) -> float:
        return max(self._added_count / self._size, 1)

    def add_pairs(self, pairs: PairSample) -> None:
        self._added_count += len(pairs.time)
        keys = np.append(self._keys, self._rng.random(len(pairs.time)))
        lowest = np.argpartition(keys, self._size)[: self._size] if len(keys) > self._size else np.arange(len(keys))
        self._keys, self.samples = keys[lowest], [_concatenate_pairs([*self.samples, pairs]).select_rows(lowest)]


def _concatenate_pairs(parts: list[PairSample]) -> PairSample:
    return PairSample(*map(np.concatenate, zip(*parts, strict=True)))
