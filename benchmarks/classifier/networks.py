"""The real networks as events, as labels and as the matrices that the baselines take."""

import csv
import gzip
import json
import random
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from hinstream.stream import Engine
from hinstream.stream.evaluation import evaluate

DATA = Path(__file__).parents[3] / "shared" / "data"
LABELLED = ["arxiv", "cora", "citeseer", "imdb"]

Event = dict[str, Any]
Labels = dict[str, str]


def get_events_path(name: str) -> Path:
    return DATA / f"{name}.jsonl.gz"


def read_events(name: str) -> list[Event]:
    with gzip.open(get_events_path(name)) as lines:
        return [json.loads(line) for line in lines]


def read_labels(name: str, part: str) -> Labels:
    with (DATA / f"{name}.{part}.csv").open(encoding="utf-8") as file:
        return {row["node"]: row["label"] for row in csv.DictReader(file)}


def read_split(name: str) -> tuple[Labels, Labels]:
    return read_labels(name, "train"), read_labels(name, "test")


def draw_random_split(name: str, train_fraction: float, seed: int) -> tuple[Labels, Labels]:
    pairs = [pair for part in read_split(name) for pair in part.items()]
    random.Random(seed).shuffle(pairs)
    count = round(train_fraction * len(pairs))
    return dict(pairs[:count]), dict(pairs[count:])


def get_node_type(labels: Labels) -> str:
    return next(iter(labels)).partition(":")[0]


def build_label_events(labels: Labels) -> list[Event]:
    return [{"kind": "label", "node": node, "label": label} for node, label in labels.items()]


def build_classified_engine(events: Iterable[Event], labels: Labels, node_type: str | None = None) -> Engine:
    """Return an engine that has processed `events` and `labels` in one window."""
    engine = Engine(classify=[node_type or get_node_type(labels)], max_wait="1d")
    engine.send([*events, *build_label_events(labels)])
    engine.flush()
    return engine


def measure_accuracy(engine: Engine, truth: Labels) -> float:
    return evaluate(engine.view, truth)["accuracy"]


def run_and_evaluate(name: str, train: Labels, test: Labels) -> dict[str, Any]:
    """Return the scores of `hinstream run` and `hinstream evaluate`, with default settings."""
    program = Path(sys.executable).with_name("hinstream")
    with TemporaryDirectory() as directory:
        for part, labels in ("train.csv", train), ("test.csv", test):
            with Path(directory, part).open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([("node", "label"), *labels.items()])
        options = {"cwd": directory, "check": True, "capture_output": True}
        subprocess.run(
            [program, "run", get_events_path(name), "train.csv", "--classify", get_node_type(train)], **options
        )
        return json.loads(subprocess.run([program, "evaluate", "test.csv"], **options).stdout)


class BaselineMatrices:
    """One row for each node: the symmetric `adjacency` of all relations, and TF-IDF `words`."""

    def __init__(self, events: list[Event]) -> None:
        keys = (event[field] for event in events for field in ("node", "src", "dst") if field in event)
        self.row_by_key = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        endpoints = np.array(
            [(self.row_by_key[event["src"]], self.row_by_key[event["dst"]]) for event in events if "src" in event]
        )
        directed = sparse.csr_matrix(
            (np.ones(len(endpoints), np.float32), endpoints.T), shape=(len(self.row_by_key),) * 2
        )
        self.adjacency = directed + directed.T
        texts = {event["node"]: event["text"] for event in events if "text" in event}
        self.words = TfidfVectorizer(dtype=np.float32).fit_transform(texts.get(key, "") for key in self.row_by_key)

    def encode_labels(self, *parts: Labels) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the rows and class numbers of each of `parts`."""
        classes = {label: number for number, label in enumerate(sorted({c for part in parts for c in part.values()}))}
        return [
            (np.array([self.row_by_key[node] for node in part]), np.array([classes[label] for label in part.values()]))
            for part in parts
        ]
