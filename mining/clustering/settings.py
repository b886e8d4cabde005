"""The settings that clusterings share."""

from typing import Annotated

from ...state import UsageError
from ..batch import setting

CLUSTERS = setting("The number of clusters.", ge=2, le=1000)
RestartsSetting = Annotated[int, setting("The number of initial partitions. The best result is kept.", ge=1, le=1000)]
SeedsSetting = Annotated[dict[str, str], setting("Nodes whose cluster is known: a CSV file of node,label, or pairs.")]


def resolve_seed_labels(seeds: dict[str, str], clusters: int | None) -> tuple[list[str], int]:
    """Return the sorted labels of `seeds` and the cluster count, which defaults to the number of labels.

    Raises `UsageError` if `clusters` is below that number, or if it is `None` and there are fewer than two labels.
    """
    names = sorted(set(seeds.values()))
    if clusters is None and len(names) < 2:
        raise UsageError("say how many --clusters there are, or give --seeds for each of them")
    if clusters is not None and clusters < len(names):
        raise UsageError(f"the seeds name {len(names)} clusters, and clusters is {clusters}")
    return names, clusters or len(names)
