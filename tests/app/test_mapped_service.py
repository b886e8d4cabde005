"""Mapped records reach a worker over HTTP and from a mapped topic."""

import json
from contextlib import closing

from kafka import KafkaProducer

from hinstream.consumers import Pipeline
from hinstream.stream import View
from hinstream.stream.model.checkpoints import CheckpointStore
from support.records import ORDERS, PATH, assert_view_matches_orders, generate_random_orders, write_orders
from support.web import serve_in_thread, wait_until


def test_posted_records_are_mapped_from_json_lines_json_array_and_csv(tmp_path):
    orders = generate_random_orders(8, 30)
    bodies = [
        write_orders(tmp_path / name, part).read_bytes()
        for name, part in (("a.jsonl", orders[:10]), ("a.csv", orders[10:20]))
    ]
    with serve_in_thread(tmp_path / "dir", similar=[PATH], mapping={"orders": ORDERS}) as api:
        for body in *bodies, json.dumps(orders[20:], indent=1).encode():
            assert api.request("/events", body).json["accepted"] == 10
        assert "did you mean 'orders'" in api.request("/events", bodies[0], mapping="order").json["error"]
        assert api.request("/events", b'{"key":1}').status == 400
    assert_view_matches_orders(View.open(tmp_path / "dir"), orders)


def test_mapped_topic_with_tombstones_is_replayed_after_crash(service, tmp_path):
    topic, orders = f"{service.name}-orders", generate_random_orders(9, 60)
    service.create_topic(topic, partitions=3)

    def send_orders(first, last):
        """The record timestamps decrease, and must not affect the order."""
        with closing(KafkaProducer(bootstrap_servers=service.address)) as producer:
            for index, order in enumerate(orders[first:last], first):
                key = json.dumps({"schema": {}, "payload": {"id": order["id"]}}).encode()
                value = (
                    None
                    if "gone" in order
                    else json.dumps({"op": "u", "after": order}, indent=index % 2 or None).encode()
                )
                producer.send(topic, value, key, timestamp_ms=10**12 - index)

    def wait_for_orders(worker, count):
        wait_until(lambda: sum(position["offset"] for position in worker.view.positions.values()) == count)
        assert_view_matches_orders(worker.view, orders[:count])

    Pipeline(tmp_path, similar=[PATH], mapping={"orders": ORDERS | {"topic": topic}}).close()
    for first, last in (0, 25), (25, 50), (50, 60):
        send_orders(first, last)
        with service.run_worker(tmp_path) as worker:
            wait_for_orders(worker, last)
        if first:
            # As if the worker had crashed before its checkpoint.
            CheckpointStore(tmp_path).list_paths()[0].unlink()
    assert {node for _, node in service.materialize_feed("similar")} == set(
        worker.view.materialize_similar()["node"].to_pylist()
    )
