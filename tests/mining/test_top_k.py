"""Top-k selection, compared with a full sort."""

import numpy as np
import pytest

from hinstream.mining.linalg.top_k import mask_top_k, select_top_k


@pytest.mark.parametrize("size", [0, 1, 5, 200])
@pytest.mark.parametrize("count", [None, 0, 1, 5, 300])
def test_select_top_k_equals_a_stable_sort(size, count):
    scores = np.random.default_rng(size).integers(-3, 4, size).astype(np.float32)
    assert select_top_k(scores, count).tolist() == np.argsort(-scores, kind="stable")[:count].tolist()


def test_mask_top_k_keeps_all_ties():
    assert mask_top_k(np.array([3, 1, 5, 3, 2]), 2).tolist() == [True, False, True, True, False]
