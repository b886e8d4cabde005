"""The array containers and their kernels, each compared with a reference implementation."""

import random
import threading

import numpy as np
import pytest
from scipy import sparse

from hinstream.state.compute.arrays import argsort_by_group, compute_offsets, factorize_slots
from hinstream.state.compute.hashing import hash_blocks, hash_tagged_pairs
from hinstream.state.containers.column import Column
from hinstream.state.containers.ragged_array import RaggedArray
from hinstream.state.containers.sparse import CsrRows, TwoWayMatrix
from hinstream.state.containers.string_interner import StringInterner
from hinstream.state.containers.strings import as_strings, encode_node_types, get_byte_lengths, pc
from hinstream.state.containers.tuple_interner import TupleInterner


def to_int32(values):
    return np.array(list(values), np.int32)


def get_sorted_rows(ragged, count):
    offsets, *pools = ragged.take(np.arange(count))
    entries = list(zip(*(pool.tolist() for pool in pools), strict=True))
    return [sorted(entries[offsets[row] : offsets[row + 1]]) for row in range(count)]


def to_csr_rows(matrix):
    return CsrRows(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), matrix.data)


def to_dense(rows, width):
    return sparse.csr_array((rows.values, rows.columns, rows.offsets), (len(rows.offsets) - 1, width)).toarray()


@pytest.mark.parametrize("size", [50, 1500])
def test_factorization_and_counting_sort_match_set_and_argsort(size):
    items = np.random.default_rng(0).integers(size, size=400)
    values, inverse = factorize_slots(items)
    assert values.tolist() == sorted(set(items.tolist()))
    assert (values[inverse] == items).all()
    assert (argsort_by_group(items, size)[1] == np.argsort(items, kind="stable")).all()


@pytest.mark.parametrize("seed", range(6))
def test_ragged_array_and_its_views_match_lists(seed, monkeypatch):
    if seed % 2:
        # Views must then rely on the undo log alone, and the row starts are widened to int64 during the test.
        monkeypatch.setattr("hinstream.state.containers.column._MAX_UNDO_FRACTION", 1e9)
        monkeypatch.setattr("hinstream.state.containers.ragged_array._MAX_INT32_CAPACITY", 300)
    rng, ragged, reference, views = random.Random(seed), RaggedArray(np.int32, np.float64), [{} for _ in range(12)], []
    for _ in range(150):
        pairs = {(rng.randrange(12), rng.randrange(40)) for _ in range(rng.randrange(30))}
        existing = [(row, key) for row, key in pairs if key in reference[row]]
        new = [(row, key, rng.random()) for row, key in pairs if key not in reference[row]]
        ragged.remove(to_int32(row for row, _ in existing), to_int32(key for _, key in existing))
        ragged.append(
            to_int32(entry[0] for entry in new),
            to_int32(entry[1] for entry in new),
            np.array([entry[2] for entry in new]),
        )
        for row, key in existing:
            del reference[row][key]
        for row, key, value in new:
            reference[row][key] = value
        if rng.random() < 0.2:
            reference[row := rng.randrange(12)] = {7: 0.5}
            ragged.replace(to_int32([row]), compute_offsets(to_int32([1])), to_int32([7]), np.array([0.5]))
        expected = [sorted(row.items()) for row in reference]
        assert get_sorted_rows(ragged, 12) == expected
        if rng.random() < 0.2:
            views.append((ragged.freeze(), expected))
    for view, expected in views:
        assert get_sorted_rows(view, 12) == expected


def test_undo_log_of_retained_view_is_bounded_by_column_size():
    tuples, keys = TupleInterner(), to_int32(range(2000))
    tuples.intern(keys, keys)
    view = tuples.freeze()
    for iteration in range(500):
        tuples.intern(keys[:20], keys[:20] + iteration % 2)
        tuples.freeze()
    assert sum(len(rows) for rows, _ in view.pairs._get_undo_entries()) < 2200
    assert (view.take(keys)[1] == keys).all()


def test_view_is_isolated_from_concurrent_writes():
    column, rows, stop = Column(np.int64), np.arange(5000), threading.Event()
    column.put(rows, 0)
    latest, torn_reads = [(column.freeze(), 0)], []

    def read_views():
        while not stop.is_set():
            view, value = latest[0]
            torn_reads.append(not ((view.take(rows) == value).all() and (view.to_array() == value).all()))

    reader = threading.Thread(target=read_views)
    reader.start()
    value = 0
    while len(torn_reads) < 200:
        value += 1
        for chunk in np.array_split(rows, 3):
            column.put(chunk, value)
        latest[0] = column.freeze(), value
    stop.set()
    reader.join()
    assert not any(torn_reads)


@pytest.mark.parametrize("collide", [False, True])
def test_interners_match_dict_despite_hash_collisions(collide, monkeypatch):
    if collide:
        for module, hash_function in ("string_interner", hash_blocks), ("tuple_interner", hash_tagged_pairs):
            colliding_hash = lambda *keys, hash_function=hash_function: 2**31 - 1 - hash_function(*keys) % 3  # noqa: E731
            monkeypatch.setattr(f"hinstream.state.containers.{module}.{hash_function.__name__}", colliding_hash)
    rng, strings, tuples, string_slots, tuple_slots = random.Random(1), StringInterner(), TupleInterner(), {}, {}
    for iteration in range(60):
        numbers = [rng.randrange(40 if iteration < 20 else 80) for _ in range(rng.randrange(1, 30))]
        name_slots, _ = strings.intern(as_strings(f"n{number}" for number in numbers))
        rows = [to_int32(chunk) for chunk in zip(*((n % 2, n // 2 % 4, n // 8 % 5 * 60, n // 40) for n in numbers))]  # noqa: B905
        pair_slots = tuples.intern(*rows)
        assert np.array_equal(tuples.take(pair_slots), rows)
        for number, name_slot, pair_slot in zip(numbers, name_slots, pair_slots, strict=True):
            if number not in string_slots:
                strings.add_references(to_int32([name_slot]), to_int32([1]))
            assert (string_slots.setdefault(number, name_slot), tuple_slots.setdefault(number, pair_slot)) == (
                name_slot,
                pair_slot,
            )
        assert len(set(string_slots.values())) == len(set(tuple_slots.values())) == len(string_slots)
        removed = rng.sample(sorted(string_slots), len(string_slots) // 3)
        strings.add_references(to_int32(string_slots.pop(number) for number in removed), np.full(len(removed), -1))
        strings.recycle_slots()
        tuples.remove(to_int32(tuple_slots.pop(number) for number in removed))
        actual = strings.find(as_strings(f"n{number}" for number in range(80)))
        assert actual.tolist() == [string_slots.get(number, -1) for number in range(80)]
    assert strings.slots.size <= 80


def test_byte_lengths_and_node_types_match_python():
    keys = ["a:1", "", "no colon", ":x", "é:a:b", None, "a:"]
    names, codes = encode_node_types(as_strings(["skipped:0", *keys])[1:])
    assert [names[code] for code in codes] == [key.partition(":")[0] if key and ":" in key else "" for key in keys]
    # Arrow may keep the bytes under a null.
    assert get_byte_lengths(pc.if_else([True, False, True], as_strings(["é", "ab", "c"]), None)).tolist() == [2, 0, 1]


def test_sparse_product_matches_scipy():
    left, right = (sparse.random_array(shape, density=0.2, rng=1).tocsr() for shape in ((20, 30), (30, 25)))
    assert to_dense(to_csr_rows(left).multiply(to_csr_rows(right)), 25) == pytest.approx((left @ right).toarray())


def test_replace_returns_changed_entries():
    rng, matrix, old = np.random.default_rng(0), TwoWayMatrix(), np.zeros((8, 10))
    for _ in range(20):
        new = np.where(rng.random(old.shape) < 0.3, rng.integers(3, size=old.shape), old)
        changes = matrix.replace(to_int32(range(8)), to_csr_rows(sparse.csr_array(new)))
        expected = [(row, column, old[row, column], new[row, column]) for row, column in np.argwhere(old != new)]
        assert sorted(zip(*changes, strict=True)) == expected
        assert (to_dense(matrix.by_column.get_rows(np.arange(10)), 8) == new.T).all()
        old = new
