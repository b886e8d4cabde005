"""Which classes the nodes of each type can get, where types are labelled from different sets of classes."""

from collections.abc import Iterable

import numpy as np

from ....state.compute.arrays import Array
from ....state.graph.nodes import WORD

_SIGNIFICANCE = 0.001


def find_allowed_classes(label_counts: dict[str, Array], linked_types: Iterable[tuple[str, str]]) -> dict[str, Array]:
    """Return a mask of classes for each type, given its `label_counts` by class.

    A labelled type has its own classes, and those of the types that appear to share its set. A type without labels has
    those of the types that `linked_types` connects it to, or else all. Words connect no types.
    """
    components = {name: {name} for name in label_counts}
    for source, target in linked_types:
        if WORD not in (source, target):
            merged = components[source] | components[target]
            components |= dict.fromkeys(merged, merged)
    labelled = {name: counts for name, counts in label_counts.items() if counts.any()}
    allowed = {}
    for name, counts in label_counts.items():
        if name in labelled:
            sources = [
                key for key, other in labelled.items() if _shares_classes(counts, other, key in components[name])
            ]
        else:
            sources = [key for key in labelled if key in components[name]] or labelled
        allowed[name] = np.any([labelled[key] > 0 for key in sources], axis=0)
    return allowed


def _shares_classes(counts: Array, other_counts: Array, is_connected: bool) -> bool:
    """Whether a type with `counts` can lack the other type's classes merely by having few labels."""
    is_disjoint = not (counts * other_counts).any()
    if is_disjoint and (not is_connected or min(np.count_nonzero(counts), np.count_nonzero(other_counts)) > 1):
        return False
    # The hypergeometric probability that all labels of the lacking classes fall on the other type.
    draws = np.arange(other_counts[counts == 0].sum())
    return np.prod((other_counts.sum() - draws) / (counts.sum() + other_counts.sum() - draws)) >= _SIGNIFICANCE
