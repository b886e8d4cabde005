"""`hinstream mine rank`."""

from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa

from ...state.snapshot import Snapshot
from ..batch import Algorithm, Result, Run, setting
from ..batch.pictures import Bars, Group
from ..batch.ranks import build_ranks_table
from .functions import ALPHA, DAMPING, BiTypedNetwork, RankingMethod


class Rank(Algorithm, frozen=True, kw_only=True):
    """Rank the nodes at both ends of a meta-path.

    Simple ranks count links. Authority ranks are iterated: a node ranks high if high-ranking nodes link to it. Each
    type's ranks sum to 1. From Sun, Han, Zhao, Yin, Cheng and Wu, EDBT 2009.
    """

    name: ClassVar[str] = "rank"
    example: ClassVar[dict[str, Any]] = {"path": "venue-paper-author"}

    path: Annotated[str, setting("A meta-path from one type to another.")]
    method: Annotated[RankingMethod, setting("The ranking function.")] = "authority"
    rounds: Annotated[int, setting("Iterations of authority ranking.", ge=1, le=10_000)] = 10
    alpha: Annotated[float, setting("The first type's weight in the last type's rank, against peers.", gt=0, le=1)] = (
        ALPHA
    )
    damping: Annotated[float, setting("The weight of authority against the simple rank.", gt=0, le=1)] = DAMPING

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        path = snapshot.path(self.path)
        source_type, target_type = path.types[0], path.types[-1]
        network = BiTypedNetwork.from_path(snapshot, path, self.alpha, self.damping)
        ranks = network.compute_ranks(np.ones((snapshot.count_nodes(source_type), 1)), self.method, self.rounds)
        ends = [("start", source_type, ranks[0].ravel()), ("end", target_type, ranks[1].ravel())]
        tables = [build_ranks_table(snapshot, node_type, scores, side=side) for side, node_type, scores in ends]
        bars = [
            Bars.of_best(
                node_type if source_type != target_type else f"{node_type} at the {side}",
                snapshot,
                node_type,
                scores,
                20,
            )
            for side, node_type, scores in ends
        ]
        return Result(
            {"ranks": pa.concat_tables(tables)},
            {"ranked": sum(map(len, tables)), "links": network.adjacency.nnz},
            [Group(f"Highest {self.method} ranks", bars, caption=f"Along {path}.")],
        )
