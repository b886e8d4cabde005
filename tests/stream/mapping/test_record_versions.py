"""A record's later version replaces the earlier one, checked against a recomputation from the newest versions."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hinstream.consumers import Pipeline
from hinstream.stream import Engine
from support.cli import materialize_feed_file, read_feed_file
from support.events import make_delete, make_label, make_node, split_randomly
from support.records import COLUMNS, ORDERS, PATH, assert_view_matches_orders, generate_random_orders, write_orders

SETTINGS = {"mapping": {"orders": ORDERS}, "similar": [PATH]}


def write_order_file(path, orders):
    if path.suffix != ".parquet":
        return write_orders(path, orders)
    pq.write_table(pa.table({name: [order.get(name) for order in orders] for name in COLUMNS}), path, row_group_size=7)
    return path


@pytest.mark.parametrize(("seed", "window", "retain"), [(0, None, None), (1, "50s", None), (2, "50s", 400)])
def test_network_equals_recomputation_from_latest_versions(seed, window, retain):
    engine, sent = Engine(window=window, retain=retain and f"{retain}s", **SETTINGS), []
    for batch in split_randomly(generate_random_orders(seed), seed, max_size=8):
        engine.send(batch, "orders")
        engine.flush()
        assert_view_matches_orders(engine.view, sent := sent + batch, retain)
    engine.send([{"id": f"o{number}", "gone": True} for number in range(8)], "orders")
    engine.flush()
    records = engine.state.records
    assert not list(engine.view.export())
    assert not any(names.text.length.to_array().any() for names in (records.values, engine.view.network.edges.records))


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_files_apply_in_argument_order_across_a_crash(tmp_path, suffix):
    orders, directory = generate_random_orders(4), tmp_path / "dir"
    files = [
        write_order_file(tmp_path / f"{name}{suffix}", orders[start : start + 30])
        for name, start in (("z", 10), ("a", 40))
    ]
    pipeline = Pipeline(directory, window="50s", **SETTINGS)
    pipeline.send(orders[:10], "orders")
    pipeline.read(*files)
    pipeline.send(orders[70:75], "orders")
    pipeline.flush()
    assert_view_matches_orders(pipeline.view, orders[:75])
    pipeline.send(orders[75:77], "orders")
    pipeline.close(finish=False)

    with Pipeline(directory) as pipeline:
        assert_view_matches_orders(pipeline.view, orders[:77])
        pipeline.read(*files)
        pipeline.send(orders[77:], "orders")
    assert_view_matches_orders(pipeline.view, orders)
    assert {key for _, key in materialize_feed_file(directory, "similar")} == set(
        pipeline.view.materialize_similar()["node"].to_pylist()
    )


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_file_is_read_again_after_its_content_or_mapping_changes(tmp_path, suffix, caplog):
    orders = list({order["id"]: order for order in generate_random_orders(5) if "at" in order}.values())
    file, engine = write_order_file(tmp_path / f"orders{suffix}", orders), Engine(**SETTINGS)
    assert list(engine.read(file))
    assert not list(engine.read(file))
    orders[0] |= {"at": 5, "skus": "a|z", "note": None, "state": "lost", "total": 7}
    list(engine.read(write_order_file(file, orders)))
    assert_view_matches_orders(engine.view, orders)

    engine = Engine(restored=engine.state, mapping={"orders": ORDERS | {"edges": ORDERS["edges"][1:]}})
    list(engine.read(file))
    assert list(engine.view.stats()["edges"]) == ["holds"]
    assert "has a mapping that has changed" in caplog.text


@pytest.mark.parametrize("has_time_column", [True, False])
def test_resending_unchanged_records_publishes_nothing(tmp_path, has_time_column):
    orders = list({order["id"]: order for order in generate_random_orders(6) if "at" in order}.values())
    mapping = ORDERS if has_time_column else ORDERS | {"time": None}
    with Pipeline(tmp_path, similar=[PATH], classify=["order", "customer"], mapping={"orders": mapping}) as pipeline:
        pipeline.send(orders, "orders")
        pipeline.flush()
        published = read_feed_file(tmp_path, "classes"), read_feed_file(tmp_path, "similar")
        for order in orders[::-1]:
            pipeline.send(order, "orders")
            pipeline.flush()
    assert all(published)
    assert (read_feed_file(tmp_path, "classes"), read_feed_file(tmp_path, "similar")) == published


def test_time_column_determines_windows():
    engine = Engine(window="100s", **SETTINGS)
    windows = engine.send([{"id": "o1", "at": at} for at in (0, 150, 20)], "orders") + engine.flush()
    assert [(window.marker.start[-6:-1], window.marker.late > 0) for window in windows] == [("00:00", 0), ("01:40", 1)]


def test_records_and_unmapped_events_are_independent():
    engine, order = Engine(mapping={"orders": ORDERS | {"time": None}}), {"id": "o1", "state": "open", "note": "gift"}
    engine.send(order, "orders")
    engine.send(make_label("order:o1", "paid"))
    engine.send(order | {"state": None}, "orders")
    engine.flush()
    assert make_label("order:o1", "paid") in engine.view.export()
    engine.send(make_delete(make_node("order:o1"), ts=5))
    engine.send(order | {"state": None}, "orders")
    engine.flush()
    assert [event["kind"] for event in engine.view.export()] == ["node", "text"]


def test_invalid_version_preserves_previous_version():
    engine, orders = Engine(**SETTINGS), [order for order in generate_random_orders(7, 9) if "at" in order]
    engine.send(orders, "orders")
    engine.send([orders[-1] | {"at": "soon", "note": "new"}, orders[-1] | {"total": -1, "skus": "a"}], "orders")
    assert [rejection.position - len(orders) for rejection in engine.flush()[0].rejections] == [1, 2]
    assert_view_matches_orders(engine.view, orders)


def test_expired_records_leave_only_current_labels():
    engine = Engine(window="100s", retain="100s", mapping={"orders": ORDERS})
    orders = [{"id": at, "at": at, "customer": "c", "segment": "trade", "skus": "a"} for at in range(0, 900, 10)]
    engine.send([*orders, {"id": "last", "at": 9000}], "orders")
    engine.flush()
    assert [event["kind"] for event in engine.view.export()] == ["label", "node"]
    assert engine.state.records.active_count == 2
