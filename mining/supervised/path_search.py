"""Enumeration of meta-paths from a network's schema."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ...state import UsageError
from ...state.graph.nodes import WORD
from ...state.metapaths.metapath import MetaPath, Step
from ...state.snapshot import Snapshot
from .temporal_split import TrainingGraph

type Steps = tuple[Step, ...]

# A large schema has millions of paths of four steps.
_BEAM_WIDTH = 2000


def list_edge_steps(snapshot: Snapshot, node_type: str) -> list[Step]:
    """Return a step for each relation and direction that leaves `node_type`, in the order of `snapshot.schema`.

    A step names its relation only if an unnamed step would mix several relations, or both directions of one.
    """
    schema, steps = snapshot.schema, []
    for edge_type in schema:
        ends = {edge_type.source, edge_type.target}
        is_unique = len(ends) == 2 and sum({other.source, other.target} == ends for other in schema) == 1
        forward = Step(edge_type.source, edge_type.target) if is_unique else edge_type.step
        steps += [step for step in (forward, forward.reversed()) if step.source == node_type]
    return steps


def iter_path_levels(
    source_type: str,
    list_steps: Callable[[str], Sequence[Step]],
    max_length: int,
    can_extend: Callable[[Steps, Step], bool] = lambda steps, step: step != steps[-1].reversed(),
    sort_key: Callable[[Steps], Any] | None = None,
) -> Iterator[list[Steps]]:
    """Yield the paths from `source_type` of each length up to `max_length`, by beam search.

    `list_steps` returns the steps that leave a type, and `can_extend` filters them: by default no step undoes the one
    before it. Only the first 2,000 paths of each length, ordered by `sort_key` if given, are extended.
    """
    level: list[Steps] = [()]
    for length in range(max_length):
        beam = (sorted(level, key=sort_key) if sort_key and length else level)[:_BEAM_WIDTH]
        level = [
            (*steps, step)
            for steps in beam
            for step in list_steps(steps[-1].target if steps else source_type)
            if not steps or can_extend(steps, step)
        ]
        yield level


def find_short_paths(
    graph: TrainingGraph,
    source_type: str,
    target_type: str,
    max_length: int,
    max_count: int,
    is_usable: Callable[[Step], bool] = lambda step: True,
) -> list[MetaPath]:
    """Return up to `max_count` paths of `graph` from `source_type` to `target_type` whose steps pass `is_usable`.

    They have at most `max_length` steps. The shortest are first, then round trips, then those whose sparsest step
    has the most links.
    """
    list_steps = cache(partial(_list_usable_steps, graph, is_usable))

    def get_sort_key(steps: Steps) -> tuple[bool, int]:
        return not is_round_trip(MetaPath(steps)), -min(graph.get_step_matrix(step).nnz for step in steps)

    def can_extend(steps: Steps, step: Step) -> bool:
        is_return = step == steps[-1].reversed()
        if steps[-1].target == WORD:
            return is_return
        # Returning from nodes of degree 1 reaches no new node.
        return not is_return or bool((np.diff(graph.get_step_matrix(step).indptr) > 1).any())

    paths: list[Steps] = []
    for level in iter_path_levels(source_type, list_steps, max_length, can_extend, get_sort_key):
        paths += sorted((steps for steps in level if steps[-1].target == target_type), key=get_sort_key)
        if len(paths) >= max_count:
            break
    return [MetaPath(steps) for steps in paths[:max_count]]


def parse_feature_paths(
    snapshot: Snapshot, expressions: Sequence[str], end_types: Sequence[tuple[str, str]]
) -> list[MetaPath]:
    """Return the distinct paths in `expressions`. Raises `UsageError` if a path's ends are not among `end_types`."""
    paths = list(dict.fromkeys(map(snapshot.path, expressions)))
    for path in paths:
        if (path.types[0], path.types[-1]) not in end_types:
            expected = " or ".join(f"from {source} to {target}" for source, target in dict.fromkeys(end_types))
            raise UsageError(f"feature: {path} must lead {expected}")
    return paths


def is_round_trip(path: MetaPath) -> bool:
    """Return whether the second half of `path` is the reverse of its first half."""
    return len(path.steps) % 2 == 0 and path.reversed() == path


def share_edges(snapshot: Snapshot, step: Step, other: Step) -> bool:
    """Return whether `step` and `other` follow an edge type of `snapshot` in the same direction."""
    return not set(snapshot.get_edge_types(step)).isdisjoint(snapshot.get_edge_types(other))


def _list_usable_steps(graph: TrainingGraph, is_usable: Callable[[Step], bool], node_type: str) -> list[Step]:
    snapshot = graph.snapshot
    if node_type == WORD:
        steps = [Step(WORD, other) for other in snapshot.types if graph.get_step_matrix(Step(other, WORD)).nnz]
    else:
        steps, to_words = list_edge_steps(snapshot, node_type), Step(node_type, WORD)
        if WORD in snapshot.get_neighbour_types(node_type, include_words=True) and graph.get_step_matrix(to_words).nnz:
            steps.append(to_words)
    return list(filter(is_usable, steps))
