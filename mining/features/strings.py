"""The conversion of characteristic strings to names and to example graphs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from ...state.compute.arrays import Array
from ._census import CODE_BITS, CODE_MASK, ROOT_CODE

ROOT = "*"

NodeSignature = tuple[str, list[str]]
"""A node's label, and its neighbours' labels."""


def unpack_block(block: int, types: Sequence[str]) -> NodeSignature:
    """Return the labels that `block` encodes. A label code is an index into `types`, from 1."""
    codes = [(block >> shift) & CODE_MASK for shift in range(0, block.bit_length(), CODE_BITS)]
    label, *neighbours = (ROOT if code == ROOT_CODE else types[code - 1] for code in codes)
    return label, neighbours


def format_strings(strings: Array, types: Sequence[str]) -> tuple[list[str], list[int]]:
    """Return the name of each of `strings`, such as `*(paper) author(paper) paper(*, author)`, and its edge count."""

    @cache
    def format_block(block: int) -> tuple[str, int]:
        label, neighbours = unpack_block(block, types)
        terms = (f"{count} {name}" if count > 1 else name for name, count in sorted(Counter(neighbours).items()))
        return f"{label}({', '.join(terms)})", len(neighbours)

    rows = [sorted(format_block(block) for block in string if block) for string in strings.tolist()]
    return [" ".join(text for text, _ in row) for row in rows], [sum(degree for _, degree in row) // 2 for row in rows]


def find_example_edges(signatures: Sequence[NodeSignature]) -> list[tuple[int, int]]:
    """Return the edges of a connected graph whose nodes have `signatures`. With five or more edges it is not unique.

    >>> find_example_edges([("a", ["b"]), ("a", ["b"]), ("b", ["a", "a"])])
    [(0, 2), (1, 2)]
    """
    from scipy.cluster.hierarchy import DisjointSet

    labels = [label for label, _ in signatures]

    def iter_completions(missing: list[Counter[str]], edges: list[tuple[int, int]]) -> Iterator[list[tuple[int, int]]]:
        a = next((index for index, missing_labels in enumerate(missing) if missing_labels), None)
        if a is None:
            yield edges
            return
        for b in range(a + 1, len(labels)):
            if missing[a][labels[b]] and missing[b][labels[a]] and [(a, b)] > edges[-1:]:
                remaining = missing.copy()
                remaining[a], remaining[b] = remaining[a] - Counter([labels[b]]), remaining[b] - Counter([labels[a]])
                yield from iter_completions(remaining, [*edges, (a, b)])

    def is_connected(edges: list[tuple[int, int]]) -> bool:
        components = DisjointSet(range(len(labels)))
        return sum(components.merge(*edge) for edge in edges) == len(labels) - 1

    return next(filter(is_connected, iter_completions([Counter(neighbours) for _, neighbours in signatures], [])))
