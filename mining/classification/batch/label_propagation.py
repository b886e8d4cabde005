"""The settings, input preparation and result tables that GNetMine and RankClass share."""

from typing import Annotated, NamedTuple

import numpy as np
import pyarrow as pa

from ....state import HinstreamError
from ....state.containers.strings import as_strings
from ....state.graph.nodes import WORD
from ....state.snapshot import Snapshot
from ...batch import Algorithm, Result, Run, setting
from ...batch.labels import encode_labels, encode_one_hot, find_top_columns
from ...batch.pictures import Bars, Group
from ...batch.ranks import (
    TopSetting,
    arrange_sections,
    build_group_rank_tables,
    build_top_node_charts,
    build_type_column,
)
from ...linalg.matrices import normalize_l1, require_score_memory
from ...linalg.top_k import select_top_k
from .problem import PropagationProblem, RelationMatrix, ScoresByType

# The peak number of score matrices in memory.
_SCORE_COPIES = 12
_CHARTED_CLASS_COUNT = 20


class PropagationResult(NamedTuple):
    posteriors: ScoresByType
    """Rows are not normalized."""
    ranks: ScoresByType
    round_count: int


class LabelPropagation(Algorithm, frozen=True, kw_only=True):
    labels: Annotated[
        dict[str, str], setting("Labels to use instead of the network's: a CSV file of node,label, or pairs.")
    ] = {}  # noqa: RUF012
    types: Annotated[tuple[str, ...], setting("A type to propagate through. Default: all, and word.")] = ()
    link_weight: Annotated[float, setting("The weight of each relation.", gt=0, le=1e6)] = 0.2
    label_weight: Annotated[float, setting("The weight of a node's own label.", gt=0, le=1e6)] = 0.1
    top: TopSetting = None

    def _classify(self, problem: PropagationProblem, run: Run) -> PropagationResult:
        """Posteriors must be zero outside `problem.allowed_classes`."""
        raise NotImplementedError

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        types = list(dict.fromkeys(map(snapshot.resolve_type, self.types))) or [*snapshot.types, WORD]
        classes = sorted(set(self.labels.values())) or snapshot.classes
        overrides = encode_labels(snapshot, self.labels, classes)
        observed = {
            name: overrides.get(name, np.full(snapshot.count_nodes(name), -1)) if self.labels else snapshot.labels(name)
            for name in types
        }
        used = np.unique(np.concatenate([[-1], *observed.values()]))[1:]
        if not len(used):
            raise HinstreamError(f"no node of {', '.join(types)} has a label; send label events, or give --labels")
        relations = _build_relations(snapshot, types)
        require_score_memory(sum(map(len, observed.values())), len(used), _SCORE_COPIES)
        classes = [classes[number] for number in used]
        observed = {name: np.where(labels < 0, -1, np.searchsorted(used, labels)) for name, labels in observed.items()}
        one_hot = {name: encode_one_hot(labels, len(used)) for name, labels in observed.items()}
        problem = PropagationProblem(relations, one_hot)
        propagated = self._classify(problem, run)
        ranks = {name: scores * problem.allowed_classes[name] for name, scores in propagated.ranks.items()}
        return _build_result(snapshot, classes, observed, propagated._replace(ranks=ranks), self.top)


def _build_relations(snapshot: Snapshot, types: list[str]) -> list[RelationMatrix]:
    relations = []
    for edge_type in snapshot.schema:
        if (source := edge_type.source) in types and (target := edge_type.target) in types:
            matrix = snapshot.matrix(edge_type)
            relations.append(RelationMatrix(source, target, matrix + matrix.T if source == target else matrix))
    if WORD in types:
        relations += [RelationMatrix(name, WORD, words) for name in types if (words := snapshot.words(name)).nnz]
    if not relations:
        raise HinstreamError(f"no edge or word links the types {', '.join(types)}, so labels cannot propagate")
    return relations


def _build_result(
    snapshot: Snapshot, classes: list[str], observed: ScoresByType, propagated: PropagationResult, top: int | None
) -> Result:
    names, tables, sizes = as_strings(classes), [], {}
    for name, posteriors in propagated.posteriors.items():
        if name != WORD:
            is_observed, posteriors = observed[name] >= 0, normalize_l1(posteriors, axis=1)
            labels = np.where(is_observed, observed[name], find_top_columns(posteriors))
            confidence = np.where(is_observed, 1, posteriors.max(axis=1)).astype(np.float32)
            label = names.take(pa.array(labels, mask=labels < 0))
            type_column = build_type_column(name, len(labels))
            tables.append(snapshot.table(name, type=type_column, label=label, confidence=confidence, given=is_observed))
            sizes[name] = np.bincount(labels[labels >= 0], minlength=len(classes))
    ranked = {name: ranks for name, ranks in propagated.ranks.items() if ranks.any()}
    ranks = build_group_rank_tables(snapshot, ranked, [{"label": label} for label in names], top)
    table = pa.concat_tables(tables)
    charts = [build_top_node_charts(snapshot, name, scores) for name, scores in ranked.items()]
    groups = [Group(label, [bars[number] for bars in charts]) for number, label in enumerate(classes)]
    largest = {name: select_top_k(counts, _CHARTED_CLASS_COUNT) for name, counts in sizes.items()}
    counts = [Bars(name, [classes[i] for i in order], sizes[name][order]) for name, order in largest.items()]
    unclassified_count = table["label"].null_count
    metrics = {
        "classes": len(classes),
        "given": sum(int((labels >= 0).sum()) for labels in observed.values()),
        "classified": len(table) - unclassified_count,
        "unreached": unclassified_count,
        "rounds": propagated.round_count,
    }
    pictures = [Group("Nodes by class", counts), *arrange_sections("Classes", groups)]
    return Result({"classes": table, "ranks": pa.concat_tables(ranks)}, metrics, pictures)
