"""A synthetic bibliographic event stream, for demonstrations and benchmarks."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ...state.compute.arrays import Array
from ...state.time.timestamps import format_times, parse_time

_AREAS = {
    "databases": "query index transaction join schema storage relational optimizer replication column",
    "learning": "neural gradient training kernel bayesian inference embedding regression generative attention",
    "networks": "routing packet wireless congestion protocol latency bandwidth topology switch mobile",
    "security": "attack encryption privacy malware signature authentication threat vulnerability key audit",
    "graphics": "rendering mesh shading texture animation lighting surface geometry raytracing volume",
    "languages": "compiler type semantics parser runtime verification syntax garbage lambda bytecode",
    "robotics": "grasping planning locomotion sensor control navigation manipulation swarm drone actuator",
    "theory": "bound complexity approximation lemma polynomial hardness randomized combinatorial proof lattice",
}
_COMMON_WORDS = "efficient scalable adaptive robust analysis approach system method model framework fast practical"
_SYLLABLES = ["".join(pair) for pair in product("bdfgklmnprstvz", "aeiou")]
_START, _END = parse_time("2000-01-01"), parse_time("2020-01-01")
_PAPER_CHUNK_SIZE = 512
_LABELLED_FRACTION = 0.1
_DRIFTING_FRACTION = 0.1
_UPSERTS_PER_PAPER = 10.2


class SyntheticBibliography:
    """Papers with a title, a venue, authors and citations, over twenty years. A tenth have a label.

    Each paper has an area, which its authors, venue, words and citations mostly share. Popularity is skewed,
    a tenth of the authors change area, and each area's vocabulary shifts. Iterating gives lists of lines.
    """

    def __init__(
        self,
        event_count: int,
        *,
        seed: int = 0,
        delete_fraction: float = 0.1,
        venue_count: int | None = None,
        class_count: int = 8,
        areas: list[str] | None = None,
        off_topic_probability: float = 0.2,
        vocabulary_size: int = 400,
    ) -> None:
        """`areas` names the classes; a repeated name doubles its class's size. `vocabulary_size` is per class."""
        class_count = len(areas) if areas else class_count
        self.off_topic_probability, self.vocabulary_size = off_topic_probability, vocabulary_size
        self.event_count, self.seed, self.delete_fraction, self.class_count = (
            event_count,
            seed,
            delete_fraction,
            class_count,
        )
        self.paper_count = max(int(event_count * (1 - delete_fraction) / _UPSERTS_PER_PAPER), 1)
        self.venue_count = venue_count or max(self.paper_count // 500, class_count)
        self.areas = areas or [*_AREAS, *(f"area {number}" for number in range(len(_AREAS), class_count))][:class_count]

    def get_areas(self, papers: Array) -> Array:
        """Return the true class index of each paper number in `papers`."""
        return papers % self.class_count

    def __iter__(self) -> Iterator[list[bytes]]:
        rng, remaining_count, first = np.random.default_rng(self.seed), self.event_count, 0
        named_nodes: set[int] = set()
        earlier_edges: list[str] = []
        while remaining_count > 0:
            count = min(_PAPER_CHUNK_SIZE, self.paper_count // 100 + 1)
            lines = list(self._generate_lines(rng, np.arange(first, first + count), named_nodes, earlier_edges))[
                :remaining_count
            ]
            yield [line.encode() for line in lines]
            remaining_count, first = remaining_count - len(lines), first + count

    def _generate_lines(
        self, rng: np.random.Generator, papers: Array, named_nodes: set[int], earlier_edges: list[str]
    ) -> Iterator[str]:
        count, age = len(papers), np.minimum(papers / self.paper_count, 1)[:, None]

        def sample_ids(width: int, population: Array | float, skew: float) -> Array:
            """Sample ids below `population`, mostly of the paper's area and skewed towards low ids."""
            areas = np.where(
                rng.random((count, width)) < self.off_topic_probability,
                rng.integers(self.class_count, size=(count, width)),
                self.get_areas(papers)[:, None],
            )
            return (rng.random((count, width)) ** skew * population / self.class_count).astype(
                int
            ) * self.class_count + areas

        authors = sample_ids(4, 30 + papers[:, None] * 0.6, 2)
        # A drifting author writes in the next area, from an individual time onwards.
        drifted = (authors // self.class_count * 0.618 % 1) < _DRIFTING_FRACTION * age
        authors = np.where(
            drifted, authors // self.class_count * self.class_count + (authors - 1) % self.class_count, authors
        )
        words, shift = (
            sample_ids(4, self.vocabulary_size * self.class_count, 3),
            (age * (self.vocabulary_size / 8)).astype(int),
        )
        words += (rng.random((count, 4)) < 0.3) * shift * self.class_count
        venues, cited = sample_ids(1, self.venue_count, 1.5)[:, 0] % self.venue_count, sample_ids(8, papers[:, None], 2)
        common = rng.choice(_COMMON_WORDS.split(), (count, 2))
        times = format_times((_START + (_END - _START) * age[:, 0]).astype(np.int64) // 1_000_000 * 1_000_000)
        sizes = rng.integers((1, 0), (5, 9), (count, 2))
        labelled = rng.random(count) < _LABELLED_FRACTION
        delete_counts = rng.poisson(_UPSERTS_PER_PAPER * self.delete_fraction / (1 - self.delete_fraction), count)
        draws = iter(rng.random(2 * int(delete_counts.sum())).tolist())

        columns = papers, authors, words, venues, cited, common, sizes, labelled, delete_counts
        for paper, paper_authors, terms, venue, references, common_words, size, has_label, delete_count, ts in zip(
            *(column.tolist() for column in columns), times, strict=True
        ):
            key, suffix = f'"paper:{paper}"', f',"ts":"{ts}"}}\n'
            title = " ".join([common_words[0], *map(self._get_word, terms), common_words[1]]).capitalize()
            yield f'{{"kind":"node","node":{key},"name":"{title}"{suffix}'
            yield f'{{"kind":"text","node":{key},"field":"title","text":"{title}"{suffix}'
            edges = [f'"rel":"published_in","src":{key},"dst":"venue:{venue}"']
            if ~venue not in named_nodes:
                named_nodes.add(~venue)
                name = f"{self.areas[venue % self.class_count].title()} Conference {venue // self.class_count + 1}"
                yield f'{{"kind":"node","node":"venue:{venue}","name":"{name}"{suffix}'
            for author in dict.fromkeys(paper_authors[: size[0]]):
                edges.append(f'"rel":"writes","src":"author:{author}","dst":{key}')
                if author not in named_nodes:
                    named_nodes.add(author)
                    yield f'{{"kind":"node","node":"author:{author}","name":"Author {author}"{suffix}'
            edges += [
                f'"rel":"cites","src":{key},"dst":"paper:{other}"'
                for other in set(references[: size[1]])
                if other < paper
            ]
            yield from (f'{{"kind":"edge",{edge_fields}{suffix}' for edge_fields in edges)
            if has_label:
                yield f'{{"kind":"label","node":{key},"label":"{self.areas[paper % self.class_count]}"{suffix}'
            for _ in range(delete_count if earlier_edges else 0):
                kind, position = next(draws), next(draws)
                target = f'"paper:{int(position * paper)}"'
                if kind < 0.01:
                    yield f'{{"kind":"node","op":"delete","node":{target}{suffix}'
                elif kind < 0.02:
                    yield f'{{"kind":"text","op":"delete","node":{target},"field":"title"{suffix}'
                elif earlier_edges:
                    index = int(position * len(earlier_edges))
                    earlier_edges[index], earlier_edges[-1] = earlier_edges[-1], earlier_edges[index]
                    yield f'{{"kind":"edge","op":"delete",{earlier_edges.pop()}{suffix}'
            earlier_edges += edges
        del earlier_edges[:-200_000]

    def _get_word(self, number: int) -> str:
        rank, area = divmod(number, self.class_count)
        area_words = _AREAS.get(self.areas[area], "").split()
        if rank < len(area_words):
            return area_words[rank]
        return "".join(_SYLLABLES[number // len(_SYLLABLES) ** digit % len(_SYLLABLES)] for digit in range(4))
