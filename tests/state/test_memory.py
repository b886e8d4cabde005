"""The memory limit, and products that respect it."""

import numpy as np
import pytest
from scipy import sparse as scipy_sparse

from hinstream.state.compute import memory
from hinstream.state.containers import sparse
from hinstream.state.containers.sparse_products import multiply_sparse
from support.memory import MEBIBYTE, limit_available_memory


@pytest.mark.parametrize(
    ("membership", "limit_file"),
    [("0::/pod/container", "pod/memory.max"), ("0::/", "memory.max"), ("4:memory:/a", "memory/memory.limit_in_bytes")],
)
def test_system_limit_is_minimum_of_cgroup_ancestors(tmp_path, monkeypatch, membership, limit_file):
    files = {"cgroup": membership, "pod/container/memory.max": "max", limit_file: 300 * MEBIBYTE}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(memory, "_CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    assert memory._read_system_limit.__wrapped__() == 300 * MEBIBYTE


def test_only_guarded_allocations_are_rejected():
    with limit_available_memory(50):
        assert len(memory.allocate_zeros((200 * MEBIBYTE,), np.uint8)) == 200 * MEBIBYTE
        with memory.guard_state_growth("the state"), pytest.raises(memory.MemoryLimitError, match="at least 200 MB"):
            memory.allocate_zeros((200 * MEBIBYTE,), np.uint8)


def test_sparse_product_limit_counts_entries_not_terms():
    hub = scipy_sparse.csr_array(np.ones((12_000, 1)))
    blocks = scipy_sparse.csr_array(scipy_sparse.kron(scipy_sparse.eye(400), np.ones((30, 30))))
    with limit_available_memory(80):
        assert multiply_sparse(blocks, blocks.T, "the product").nnz == 400 * 30 * 30
        with pytest.raises(memory.MemoryLimitError, match="the product would need"):
            multiply_sparse(hub, hub.T, "the product")


def test_chunked_product_equals_dense_product(monkeypatch):
    monkeypatch.setattr(sparse, "CHUNK_ENTRY_COUNT", 50)
    left, right = (scipy_sparse.random_array((40, 40), density=0.1, rng=seed, format="csr") for seed in (0, 1))
    left_rows, right_rows = (sparse.CsrRows(m.indptr.astype(np.int64), m.indices, m.data) for m in (left, right))
    chunks = list(left_rows.iter_product(right_rows))
    assert len(chunks) > 5
    assert max(len(chunk.columns) for chunk in chunks) <= 50 + 40
    offsets, columns, values = sparse.CsrRows.concatenate(chunks)
    actual = scipy_sparse.csr_array((values, columns, offsets), (40, 40)).toarray()
    assert actual == pytest.approx(left.toarray() @ right.toarray())
