"""Awkward shapes at one size and at ten times that."""

import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from hinstream.stream import Engine

APA = "author-paper-author"


def make_edge(src: str, dst: str, ts: int = 0, op: str = "upsert") -> str:
    return f'{{"kind":"edge","op":"{op}","rel":"r","src":"{src}","dst":"{dst}","ts":{ts}}}'


def time_events(engine: Engine, events: Iterable[str]) -> float:
    events, start = iter(list(events)), time.process_time()
    while part := list(islice(events, 20_000)):
        engine.send(part)
    engine.flush()
    return time.process_time() - start


def make_labels(count: int, classes: int) -> list[str]:
    return [f'{{"kind":"label","node":"paper:{n}","label":"c{n // 10 % classes}"}}' for n in range(0, count, 10)]


def measure_hub(size: int) -> Iterator[tuple[str, float]]:
    engine = Engine(window="1s", classify=["paper"], similar=[APA])
    papers = (make_edge(f"paper:{n}", "venue:hub") for n in range(size))
    yield "a hub's edges", time_events(engine, [*papers, *make_labels(200, 2)])
    steps = [make_edge(f"paper:{n * 7}", "venue:hub", ts=n + 1, op="delete") for n in range(20)]
    start = time.process_time()
    engine.send(steps)
    yield "20 windows that each take an edge from it", time.process_time() - start
    yield "deleting it", time_events(engine, ['{"kind":"node","op":"delete","node":"venue:hub","ts":99}'])


def generate_edges(size: int) -> Iterator[str]:
    return (make_edge(f"author:{n % (size // 3)}", f"paper:{n // 2}", ts=n) for n in range(size))


def measure_single_events(size: int) -> Iterator[tuple[str, float]]:
    engine = Engine(window="1s", classify=["paper"], similar=[APA])
    yield "windows of one event", time_events(engine, [*make_labels(size // 2, 3), *generate_edges(size)])


def measure_many_classes(size: int) -> Iterator[tuple[str, float]]:
    events = [make_edge(f"paper:{n}", f"paper:{(n + step) % 20_000}") for n in range(20_000) for step in (1, 3, 7)]
    yield "classes on 20,000 papers", time_events(Engine(classify=["paper"]), [*events, *make_labels(20_000, size)])


def measure_long_documents(size: int) -> Iterator[tuple[str, float]]:
    def make_text(paper: int) -> str:
        return " ".join(f"w{(n * n + paper * n) % 50_021}" for n in range(size))

    texts = [f'{{"kind":"text","node":"paper:{n}","text":"{make_text(n)}"}}' for n in range(100)]
    engine = Engine(classify=["paper"], similar=["paper-word-paper"])
    yield "words in each of 100 documents", time_events(engine, [*texts, *make_labels(100, 2)])


def measure() -> Iterator[str]:
    shapes: dict[Callable[[int], Iterator[tuple[str, float]]], int] = {
        measure_hub: 100_000,
        measure_single_events: 500,
        measure_many_classes: 20,
        measure_long_documents: 10_000,
    }
    for shape, size in shapes.items():
        list(shape(size // 10))
        for (what, small), (_, large) in zip(list(shape(size)), shape(10 * size), strict=True):
            yield f"{size:,} and {10 * size:,}, {what}: {small:.2f} and {large:.2f} CPU s: {large / small:.1f} times"
