"""`hinstream mine cluscite`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack

from ...state import HinstreamError, NotFoundError, UsageError
from ...state.compute.arrays import Array
from ...state.graph.nodes import WORD
from ...state.metapaths.metapath import Step
from ...state.snapshot import Matrix, Snapshot
from ...state.text.tokenizer import Tokenizer
from ...state.time.timestamps import parse_time_setting
from ..batch import Algorithm, Result, Run, setting
from ..batch.model_serialization import serialize_model, stored_as
from ..batch.pictures import Bars, Group
from ..batch.ranks import build_ranks_table
from ..linalg.matrices import normalize_l1, normalize_symmetric, replace_values, scale_matrix
from ..linalg.sparse_products import build_indicator_matrix, prune_rows, to_compact_csr
from ..linalg.top_k import ScoredPairs, select_top_k
from ..metrics.ranking import compute_list_metrics
from ..supervised.model import ModelQuery, NodeCatalog
from ..supervised.suggestions import (
    TopKSetting,
    build_examples_chart,
    build_suggestions_table,
    require_suggestion_memory,
    suggest_for_all,
)
from ..supervised.temporal_split import compute_idf
from .citation_features import AUTHORITY_FEATURES, CANDIDATE_COUNT, CitationFeatures, CorpusSnapshot, Manuscripts
from .corpus import Corpus
from .evaluation import evaluate_recommender, suggest_by_product
from .ranker import CandidateFeatures, Ranker, collect_candidates, sample_queries
from .report import compare_methods, describe_weights

_EVALUATION_TOP_K, _MAX_QUERIES = 50, 2000
_MIN_PAPERS = 2
_BM25_K1, _BM25_B, _BM25_MAX_POSTINGS = 1.2, 0.75, 5000
_AUTHORITY_COUNT, _CHART_NODE_COUNT, _CHART_GROUP_COUNT = 20, 5, 20


@dataclass(frozen=True)
class ClusCiteModel:
    """The saved model of `ClusCite`."""

    papers: NodeCatalog = stored_as("papers")
    attribute_catalogs: list[NodeCatalog] = stored_as("describing")
    attribute_matrices: list[Matrix] = stored_as("described")
    citations: Matrix = stored_as("citations")
    tokenizer: Tokenizer = stored_as("tokenizer")
    features: CitationFeatures = stored_as("library")
    ranker: Ranker = stored_as("ranker")

    def rank_references(self, manuscripts: Manuscripts, top_k: int, **exclusions: Matrix) -> ScoredPairs:
        """Return the `top_k` references of each of `manuscripts`.

        `exclusions` go to `CitationFeatures.build_candidates`.
        """
        return self.ranker.rank_candidates(
            self.features.build_candidates(manuscripts, max(CANDIDATE_COUNT, top_k), **exclusions), top_k
        )

    def suggest_references(self, papers: Array, top_k: int) -> ScoredPairs:
        """Return, for each of the stored `papers`, the `top_k` papers that it does not cite yet."""
        manuscripts = {
            catalog.type: matrix[papers]
            for catalog, matrix in zip(self.attribute_catalogs, self.attribute_matrices, strict=True)
        }
        self_entries = build_indicator_matrix(np.arange(len(papers)), papers, (len(papers), len(self.papers.keys)))
        return self.rank_references(
            manuscripts, top_k, excluded=self_entries + self.citations[papers], self_entries=self_entries
        )

    def run_query(self, query: ModelQuery) -> pa.Table:
        """Return the references for `query`: a stored paper, or a manuscript's text and links.

        Raises `UsageError` if it is both or neither, and `NotFoundError` if no word or link of a manuscript is known.
        """
        query.check_fields(ClusCite.name, "text", "links")
        if query.other is not None or (query.node is None) == (query.text is None and not query.links):
            raise UsageError(
                f"give either one {self.papers.type}, or a manuscript's text and the nodes that it links to"
            )
        if query.node is not None:
            _, papers, scores = self.suggest_references(self.papers.find_node(query.node), query.top_k)
            return self.papers.build_table(papers, score=scores)
        manuscript, unknown = self._encode_manuscript(query)
        _, papers, scores = self.rank_references(manuscript, query.top_k)
        notes = {"note": f"The model does not know these, and left them out: {', '.join(unknown)}"} if unknown else None
        return self.papers.build_table(papers, score=scores).replace_schema_metadata(notes)

    def _encode_manuscript(self, query: ModelQuery) -> tuple[Manuscripts, list[str]]:
        """Return the attribute rows of the manuscript in `query`, and its unknown links, such as a new author."""
        manuscript, unknown = {}, dict.fromkeys(query.links)
        for catalog in self.attribute_catalogs:
            if catalog.type == WORD:
                words = self.tokenizer.tokenize(query.text or "")
                indices = catalog.find_known_keys([f"{WORD}:{word}" for word in words])
            else:
                known = [link for link in unknown if catalog.find_matches(link)]
                indices = np.array([catalog.find_node(link)[0] for link in known], np.int32)
                unknown = {link: None for link in unknown if link not in known}
            manuscript[catalog.type] = csr_array(
                (np.ones(len(indices)), (0 * indices, indices)), (1, len(catalog.keys))
            )
        if not any(row.nnz for row in manuscript.values()):
            types = ", ".join(catalog.type for catalog in self.attribute_catalogs)
            raise NotFoundError(
                f"no word or link of this manuscript is in the model, whose attribute types are: {types}"
            )
        return manuscript, list(unknown)


class ClusCite(Algorithm, frozen=True, kw_only=True):
    """Recommend references for a manuscript, from its text, authors and venue.

    Citations fall into soft interest groups, each with its own authorities and its own weights for meta-paths. Query a
    manuscript with `recommend`. After Ren, Liu, Yu, Khandelwal, Gu, Wang and Han, KDD 2014; the model is a
    reconstruction.
    """

    name: ClassVar[str] = "cluscite"
    example: ClassVar[dict[str, Any]] = {"path": "paper-[cites>]-paper", "groups": 3}

    path: Annotated[str, setting("The relation from a paper to those that it cites.")]
    given: Annotated[tuple[str, ...], setting("An attribute type of a manuscript; word is text. Default: all.")] = ()
    feature: Annotated[tuple[str, ...], setting("A meta-path between papers. Default: the short ones.")] = ()
    split: Annotated[str, setting("Hold out the papers from this time on. Default: the latest 15%.")] | None = None
    groups: Annotated[int, setting("The number of interest groups.", ge=1, le=500)] = 20
    top_k: TopKSetting = 10

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        corpus = Corpus.from_snapshot(snapshot, snapshot.path(self.path), self.given)
        paper_type, full = corpus.cites.source, corpus.get_full_snapshot()
        require_suggestion_memory(snapshot, (paper_type, paper_type), self.top_k)
        before_test, test_links = corpus.split_papers(
            full, None if self.split is None else parse_time_setting(self.split, "split"), run.rng
        )
        before_training, training_links = corpus.split_papers(before_test, None, run.rng)
        paths = corpus.resolve_feature_paths(self.feature, before_training)
        if min(np.count_nonzero(np.diff(part.indptr)) for part in (test_links, training_links)) < _MIN_PAPERS:
            split_hint = "" if self.split is None else f", both before {self.split} and after"
            raise HinstreamError(
                f"insufficient training data: more nodes need links of {self.path} to earlier ones{split_hint}"
            )

        def build_features(
            corpus_snapshot: CorpusSnapshot, fraction: float, previous: CitationFeatures | None = None
        ) -> CitationFeatures:
            run.progress(fraction, "finding interest groups")
            return CitationFeatures.from_corpus(
                corpus_snapshot, list(corpus.attribute_matrices), paths, self.groups, self.seed, previous
            )

        def collect_paper_candidates(features: CitationFeatures, papers: Array) -> CandidateFeatures:
            return collect_candidates(lambda chunk: features.build_candidates(corpus.get_manuscripts(chunk)), papers)

        training_features = build_features(before_training, 0.05)
        queries = sample_queries(training_links, run.rng, _MAX_QUERIES)
        training_candidates, truth = collect_paper_candidates(training_features, queries), training_links[queries]
        test_ranker = Ranker.fit(training_candidates, truth)
        relevance_ranker = Ranker.fit(_drop_authority_features(training_candidates), truth)
        test_features = build_features(before_test, 0.3, training_features)
        queries = np.sort(sample_queries(test_links, run.rng, _MAX_QUERIES))
        del training_features, training_candidates
        test_candidates, truth = collect_paper_candidates(test_features, queries), test_links[queries]
        scores = {
            "cluscite": compute_list_metrics(
                test_ranker.rank_candidates(test_candidates, _EVALUATION_TOP_K), truth, _EVALUATION_TOP_K
            ),
            **{
                name: evaluate_recommender(suggest, queries, test_links, _EVALUATION_TOP_K, run)
                for name, suggest in _build_baselines(corpus, before_test).items()
            },
            "relevance only": compute_list_metrics(
                relevance_ranker.rank_candidates(_drop_authority_features(test_candidates), _EVALUATION_TOP_K),
                truth,
                _EVALUATION_TOP_K,
            ),
        }
        metrics, metrics_chart, notes = compare_methods(scores, _EVALUATION_TOP_K, len(queries))
        ranker = Ranker.fit(test_candidates, truth)
        del test_candidates
        features, papers = build_features(full, 0.6, test_features), NodeCatalog.from_snapshot(snapshot, paper_type)
        attribute_catalogs = [NodeCatalog.from_snapshot(snapshot, name) for name in corpus.attribute_matrices]
        tokenizer, attribute_matrices = snapshot.network.words.tokenizer, list(corpus.attribute_matrices.values())
        model = ClusCiteModel(
            papers, attribute_catalogs, attribute_matrices, corpus.citations, tokenizer, features, ranker
        )
        pairs = suggest_for_all(
            model.suggest_references, np.arange(snapshot.count_nodes(paper_type)), self.top_k, run, "suggesting"
        )
        (weights, weights_chart) = describe_weights(ranker, features.names)
        (authorities, groups_chart) = _describe_groups(corpus, features)
        suggestions = build_suggestions_table(papers, papers, *pairs[:2], score=pairs[2])
        return Result(
            {"suggestions": suggestions, "authorities": authorities, "weights": weights},
            metrics,
            [
                metrics_chart,
                groups_chart,
                weights_chart,
                build_examples_chart(snapshot, (paper_type, paper_type), pairs, "score"),
            ],
            notes,
            serialize_model(model),
        )


def compute_bm25_weights(counts: Matrix, k1: float = _BM25_K1, b: float = _BM25_B) -> Matrix:
    """Return the BM25 weight of each word in each document, from the word `counts` (Robertson and Zaragoza, 2009)."""
    lengths = counts.sum(axis=1)
    damping = k1 * (1 - b + b * lengths / (lengths[lengths > 0].mean() if lengths.any() else 1))
    saturated = counts.data * (k1 + 1) / (counts.data + np.repeat(damping, np.diff(counts.indptr)))
    return scale_matrix(replace_values(counts, saturated), columns=compute_idf(counts))


def _drop_authority_features(candidates: CandidateFeatures) -> CandidateFeatures:
    return candidates._replace(values=candidates.values[:, : -len(AUTHORITY_FEATURES)])


def _build_baselines(corpus: Corpus, corpus_snapshot: CorpusSnapshot) -> dict[str, Callable[[Array, int], ScoredPairs]]:
    """Return the baselines: BM25 on the text, or on all attributes if there is no text; and the most cited papers."""
    types = [WORD] if WORD in corpus.attribute_matrices else list(corpus.attribute_matrices)
    counts = hstack([corpus_snapshot.build_step_matrix(Step(corpus.cites.source, name)) for name in types], "csr")
    query_terms = hstack([corpus.attribute_matrices[name] for name in types], "csr")
    postings = prune_rows(to_compact_csr(compute_bm25_weights(counts).T), _BM25_MAX_POSTINGS)
    citation_counts = prune_rows(
        csr_array(corpus_snapshot.build_step_matrix(corpus.cites).sum(axis=0)[None]), _EVALUATION_TOP_K
    )
    return {
        "bm25": partial(suggest_by_product, query_terms, postings, None),
        "most cited": partial(suggest_by_product, None, citation_counts, None),
    }


def _describe_groups(corpus: Corpus, features: CitationFeatures) -> tuple[pa.Table, Group]:
    """Return a table and charts of each group's papers and attributes by authority, and its words by membership."""
    snapshot, scores = corpus.snapshot, {corpus.cites.source: features.authority}
    for index in features.indexes:
        propagation = normalize_symmetric(corpus.attribute_matrices[index.type]).T
        scores[index.type] = normalize_l1(index.memberships if index.type == WORD else propagation @ features.authority)
    sizes = features.compute_memberships([index.papers for index in features.indexes]).mean(axis=0)
    tables = [
        build_ranks_table(
            snapshot, name, type_scores[:, group].astype(float), _AUTHORITY_COUNT, group=group, share=float(size)
        )
        for group, size in enumerate(sizes)
        for name, type_scores in scores.items()
    ]
    charts = [
        Group(
            f"Group {group}, {sizes[group]:.0%} of papers",
            [
                Bars.of_best(name, snapshot, name, type_scores[:, group], _CHART_NODE_COUNT)
                for name, type_scores in scores.items()
            ],
        )
        for group in select_top_k(sizes, _CHART_GROUP_COUNT)
    ]
    return pa.concat_tables(tables), Group("The largest interest groups, and their authorities", charts)
