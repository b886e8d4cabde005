"""The retry schedule of a suspended live path."""

from collections.abc import Callable

import numpy as np

from ...state import MetaPath, Network, NetworkChanges
from ...state.compute.arrays import Array, union_slots
from ...state.graph.nodes import WORD

_MIN_DELAY_SECONDS, _MAX_BACKOFF_SECONDS = 60.0, 3600.0
# The delay is at least this multiple of the last attempt's duration.
_DELAY_PER_ATTEMPT_SECOND = 20
_DUE_HUB_SCORE_FRACTION = 0.75


class PathRetry:
    """An attempt is due after an exponential backoff, or immediately when the hubs of one of the path's types shrink.

    A type's hub score is the sum of its nodes' squared degrees: the number of ways to enter a node and leave it.
    """

    def __init__(
        self,
        network: Network,
        path: MetaPath,
        clock: Callable[[], float],
        attempt_seconds: float,
        previous: PathRetry | None,
    ) -> None:
        self._path, self._clock, self._types = path, clock, list(dict.fromkeys(path.types))
        backoff = min(2 * previous._backoff_seconds, _MAX_BACKOFF_SECONDS) if previous else _MIN_DELAY_SECONDS
        self._backoff_seconds: float = backoff
        self._due_time = clock() + max(backoff, _DELAY_PER_ATTEMPT_SECOND * attempt_seconds)
        degrees = [self._get_degrees(network, network.nodes.find_by_type(name)) for name in self._types]
        self._hub_scores = np.array([(type_degrees**2).sum() for type_degrees in degrees])
        self._peak_hub_scores = self._hub_scores.copy()
        self.max_degree, self.hub_type = max(
            (int(type_degrees.max(initial=0)), name) for type_degrees, name in zip(degrees, self._types, strict=True)
        )

    def is_due(self) -> bool:
        """Return whether the path should be built again now."""
        has_shrunk = (self._hub_scores < _DUE_HUB_SCORE_FRACTION * self._peak_hub_scores).any()
        return bool(has_shrunk) or self._clock() >= self._due_time

    def observe_changes(self, network: Network, changes: NetworkChanges) -> None:
        """Update the hub scores with the `changes` that were applied to `network`."""
        self._hub_scores += self._compute_score_changes(network, changes)
        np.maximum(self._peak_hub_scores, self._hub_scores, out=self._peak_hub_scores)

    def observe_failed_changes(self, network: Network, changes: NetworkChanges) -> None:
        """Make a retry due if the failed `changes` removed a hub, because a full rebuild may then fit the limits."""
        self._peak_hub_scores = np.maximum(
            self._hub_scores, self._hub_scores - self._compute_score_changes(network, changes)
        )

    def _compute_score_changes(self, network: Network, changes: NetworkChanges) -> Array:
        nodes = union_slots(changes.edges.src, changes.edges.dst, changes.words.rows, changes.words.columns)
        differences = self._get_degrees(network, nodes) ** 2 - self._get_degrees(changes.before, nodes) ** 2
        types = network.nodes.type.take(nodes)
        return np.array([differences[types == network.nodes.types.find(name)].sum() for name in self._types])

    def _get_degrees(self, network: Network, nodes: Array) -> Array:
        """Return the number of edges that the path can follow from each of `nodes`: 0 above its `max_degree`."""
        degrees = network.get_degrees(nodes).astype(np.int64)
        is_followed = True if self._path.max_degree is None else degrees <= self._path.max_degree
        if WORD in self._types:
            degrees += network.words.by_node.length.take(nodes)
        return degrees * is_followed
