# /// script
# requires-python = "==3.13.*"
# dependencies = ["gensim>=4.4.0", "scikit-network>=0.33.5"]
# ///
"""Reference libraries without wheels for Python 3.14. `call_isolated` runs them in this script's own environment."""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np


def call_isolated[Output](function: Callable[..., Output], *arguments: Any) -> Output:
    """Call one of this module's functions in a child process. `arguments` and the result are pickled."""
    command = ["uv", "run", "--quiet", "--script", __file__, function.__name__]
    child = subprocess.run(command, input=pickle.dumps(arguments), stdout=subprocess.PIPE, check=True)
    return pickle.loads(child.stdout)


def compute_pageranks(adjacency: Any, restart: dict[int, int], dampings: list[float]) -> list[np.ndarray]:
    from sknetwork.ranking import PageRank

    return [PageRank(damping, n_iter=50).fit_predict(adjacency, restart) for damping in dampings]


def diffuse_labels(adjacency: Any, labels: dict[int, int], step_counts: list[int]) -> list[np.ndarray]:
    from sknetwork.classification import DiffusionClassifier

    return [DiffusionClassifier(n_iter=count).fit_predict(adjacency, labels) for count in step_counts]


def train_word2vec(corpus_path: str, node_count: int, shrink_windows: bool) -> tuple[np.ndarray, float, float]:
    """Return a vector for each node, and the wall and CPU seconds of training, without counting the corpus's words."""
    from gensim.models import Word2Vec

    model = Word2Vec(vector_size=128, window=7, negative=5, sg=1, min_count=1, workers=2, shrink_windows=shrink_windows)
    model.build_vocab(corpus_file=corpus_path)
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    model.train(corpus_file=corpus_path, total_words=model.corpus_total_words, epochs=1)
    seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    vectors = np.zeros((node_count, 128), np.float32)
    vectors[np.array(model.wv.index_to_key, int)] = model.wv.vectors
    return vectors, *seconds


if __name__ == "__main__":
    pickle.dump(globals()[sys.argv[1]](*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
