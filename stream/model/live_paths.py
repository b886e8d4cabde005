"""Enforces the memory and work limits of live paths, by suspending a path until it fits them."""

import logging
import math
from collections.abc import Callable, Iterator
from typing import Protocol

import pyarrow as pa

from ...mining.similarity import LivePathSim
from ...state import MetaPath, Network, NetworkChanges
from ...state.common.address_space import get_address_space_limit
from ...state.common.query_limits import ResourceLimitError, limit_work
from ...state.compute.arrays import Array
from ...state.compute.memory import (
    MIN_CHECKED_BYTES,
    format_size,
    get_available_memory,
    get_total_memory_limit,
    guard_state_growth,
    measure_memory,
    release_unused_memory,
    require_memory,
)
from ...state.containers.strings import STRING
from ...state.graph.nodes import WORD
from .path_retry import PathRetry
from .results import SIMILAR_SCHEMA, build_similar_table, build_tombstones
from .settings import LivePath, Settings

BASE_WORK_LIMIT, WORK_LIMIT_PER_LINK = 5 * 10**9, 10**5
# Recovery and a new feed materialize all lists as tables, which may occupy this fraction of the memory limit.
_MAX_TABLE_FRACTION = 1 / 3
# When memory is low for any reason, a path is suspended only if that frees this fraction of the limit.
_MIN_RELEASED_FRACTION = 0.1
# A table's entry has a string offset and a score beside the key.
_ENTRY_BYTES = 12
# The feeds encode chunks of this many rows, with this many intermediate copies.
_ENCODED_ROW_COUNT, _ENCODING_COPY_COUNT = 4096, 5
_ALLOCATION_FAILED = "the system refused to allocate more memory"

type Clock = Callable[[], float]

log = logging.getLogger(__name__)


class LivePathState(Protocol):
    """The part of `EngineState` that `PathSupervisor` uses."""

    network: Network
    settings: Settings
    paths: dict[str, LivePathSim]
    suspended_paths: dict[str, str]

    def find_live_path(self, name: str) -> LivePath | None: ...


def iter_similar_tables(network: Network, name: str, pathsim: LivePathSim, nodes: Array) -> Iterator[pa.Table]:
    """Yield the lists of `nodes` in chunks. Raises `MemoryLimitError` unless a chunk can be built and encoded."""
    for lists in pathsim.iter_lists(nodes):
        table_bytes = int(network.nodes.ids.text.length.take(lists.peers).sum()) + len(lists.peers) * _ENTRY_BYTES
        encoded_fraction = min(_ENCODED_ROW_COUNT / len(lists.nodes), 1)
        require_memory(int(table_bytes * (1 + _ENCODING_COPY_COUNT * encoded_fraction)), "the peer lists' records")
        yield build_similar_table(network, name, lists)


class PathSupervisor:
    """Moves paths between `EngineState.paths` and `EngineState.suspended_paths`.

    It is not checkpointed, so each start retries every suspended path once.
    """

    def __init__(self) -> None:
        self._retries: dict[str, PathRetry] = {}
        self._retractions: dict[str, pa.Table] = {}
        self._update_seconds: dict[str, float] = {}
        self._work_limits: dict[str, float | None] = {}
        self._has_enforced_limit = False
        # Libraries take much of a limited address space. Measured later, it would also depend on freed heap space.
        self._initial_limit = measure_memory()[1] if get_address_space_limit() else math.inf

    def has_pending_work(self, state: LivePathState) -> bool:
        """Return whether a retry is due, or restored paths are over the limit of this process."""
        if any(map(self.may_start, state.suspended_paths)):
            return True
        return not self._has_enforced_limit and _find_oversized_lists(state, self._initial_limit) is not None

    def may_start(self, name: str) -> bool:
        """Return whether the path `name` may be built: its retraction is published, and any retry is due."""
        return name not in self._retractions and (name not in self._retries or self._retries[name].is_due())

    def observe_changes(self, network: Network, changes: NetworkChanges) -> None:
        """Pass the `changes` of `network` to the retry schedule of each suspended path."""
        for retry in self._retries.values():
            retry.observe_changes(network, changes)

    def update_path(self, state: LivePathState, path: MetaPath, changes: NetworkChanges, clock: Clock) -> None:
        """Apply `changes` to a live path, or build it from the whole network if it is not live yet."""
        name, start_time, failure = str(path), clock(), None
        is_running = name in state.paths
        if not is_running:
            state.paths[name] = LivePathSim(path, state.settings.top_k)
        try:
            with limit_work(self._get_work_limit(state, path)), guard_state_growth("the path's state"):
                state.paths[name].update(state.network, changes if is_running else None)
        except (ResourceLimitError, MemoryError) as error:
            failure = _describe_failure(error)
        self._update_seconds[name] = clock() - start_time
        # Outside the handler, whose traceback would keep the path's arrays alive.
        if failure:
            self._suspend(state, name, state.paths[name].get_closed_state(), failure, clock)
            if is_running:
                self._retries[name].observe_failed_changes(state.network, changes)

    def enforce_memory_limit(self, state: LivePathState, clock: Clock) -> None:
        """Suspend the largest paths until the rest fit, also when they grew by steps too small to be checked."""
        # At most one path per window is suspended for its state, which is freed only with its last view.
        oversized = _find_oversized_state(state) or _find_oversized_lists(state, self._initial_limit)
        while oversized:
            name, failure = oversized
            self._suspend(state, name, state.paths[name].get_closed_state(), failure, clock)
            oversized = _find_oversized_lists(state, self._initial_limit)
        self._has_enforced_limit = True

    def close_window(self, state: LivePathState, name: str, clock: Clock) -> list[pa.Table]:
        """Return the changed lists of the path `name`, or suspend it if they exceed a limit."""
        pathsim = state.paths[name]
        published = pathsim.get_closed_state()
        try:
            tables = list(iter_similar_tables(state.network, name, pathsim, pathsim.close_window()))
        except (ResourceLimitError, MemoryError) as error:
            failure = _describe_failure(error)
        else:
            if state.suspended_paths.pop(name, None):
                self._retries.pop(name, None)
                log.info("The live path %s has resumed.", name)
            return tables
        self._suspend(state, name, published, failure, clock)
        return []

    def pop_retractions(self) -> list[pa.Table]:
        """Return a tombstone for each published list of the paths that were suspended in this window."""
        retractions, self._retractions = self._retractions, {}
        return [table for table in retractions.values() if len(table)]

    def _get_work_limit(self, state: LivePathState, path: MetaPath) -> int:
        if (name := str(path)) not in self._work_limits:
            live_path = state.find_live_path(name)
            self._work_limits[name] = live_path.work_limit if live_path else None
        return int(self._work_limits[name] or _get_default_work_limit(state.network, path))

    def _suspend(self, state: LivePathState, name: str, published: LivePathSim, failure: str, clock: Clock) -> None:
        network, path, nodes = state.network, published.counts.path, published.get_listed_nodes()
        del state.paths[name], published
        release_unused_memory()
        paths = pa.repeat(pa.scalar(name, STRING), len(nodes))
        self._retractions[name] = build_tombstones(SIMILAR_SCHEMA, node=network.nodes.get_keys(nodes), path=paths)
        previous = self._retries.get(name)
        retry = self._retries[name] = PathRetry(network, path, clock, self._update_seconds.get(name, 0), previous)
        # The reason is stored, so it names no node: that node may be erased later.
        reason = f"{failure}; its largest hub is of type {retry.hub_type!r}, with {retry.max_degree:,} links"
        state.suspended_paths[name] = reason
        if previous is None:
            log.warning(
                "The live path %s is suspended until it fits: %s. "
                "Give it a max_degree, delete the hub, lower top_k, or raise --memory-limit or its work_limit.",
                *(name, reason),
            )


def _describe_failure(error: Exception) -> str:
    return _ALLOCATION_FAILED if isinstance(error, MemoryError) else str(error)


def _get_default_work_limit(network: Network, path: MetaPath) -> int:
    edge_count = int(network.edges.count_by_relation.sum())
    if WORD in path.types:
        edge_count += network.words.by_node.pools[0].size
    return BASE_WORK_LIMIT + WORK_LIMIT_PER_LINK * edge_count


def _find_oversized_lists(state: LivePathState, initial_limit: float) -> tuple[str, str] | None:
    """Return the path with the most list entries, and the cause, if all paths' tables together are too large."""
    nodes, paths = state.network.nodes, state.paths
    entry_bytes = _ENTRY_BYTES + nodes.ids.text.pools[0].size // max(nodes.size, 1)
    upper_bound = entry_bytes * sum(pathsim.lengths.size * pathsim.top_k for pathsim in paths.values())
    if upper_bound < MIN_CHECKED_BYTES:
        return None
    limit = min(get_total_memory_limit(), initial_limit)
    if upper_bound <= (max_bytes := _MAX_TABLE_FRACTION * limit):
        return None
    sizes = {
        name: entry_bytes * int(pathsim.lengths.to_array().clip(max=pathsim.top_k).sum())
        for name, pathsim in paths.items()
    }
    if (total := sum(sizes.values())) <= max_bytes:
        return None
    return max(sizes, key=sizes.__getitem__), (
        f"the records of all peer lists would need {format_size(total)} in a recovery, "
        f"over a third of the memory limit of {format_size(limit)}"
    )


def _find_oversized_state(state: LivePathState) -> tuple[str, str] | None:
    """Return the largest path, and the cause, if memory is exhausted and that path occupies a significant part."""
    size, name = max(((pathsim.get_state_bytes(), name) for name, pathsim in state.paths.items()), default=(0, ""))
    if size < MIN_CHECKED_BYTES or size < _MIN_RELEASED_FRACTION * (limit := get_total_memory_limit()):
        return None
    if get_available_memory() >= 0:
        return None
    return name, f"it took {format_size(size)}, and the process was near the memory limit of {format_size(limit)}"
