"""`Producer` on a real broker, and the validation of its events."""

import json
from datetime import UTC, datetime

import jsonschema
import pytest
from kafka import KafkaConsumer, TopicPartition

from hinstream.consumers.feeds.schema import build_json_schema
from hinstream.state import HinstreamError, UsageError
from hinstream.stream import Producer
from hinstream.stream.formats.jsonl import encode_events
from hinstream.stream.kafka.producer import _passes_fast_validation
from support.events import generate_random_events, make_batch, make_delete, make_edge, make_label, make_node, make_text

INVALID = [
    make_edge("author:1", "paper"),
    make_edge("author:1", "paper:"),
    make_edge("author:1", ":1"),
    make_edge("word:a", "paper:1"),
    make_edge("author:1", "paper:1", " "),
    make_edge("author:1", "paper:1", weight=0),
    make_node("paper:1", op="remove"),
    make_node("paper:1", attrs={"deep": {}}),
    make_label("paper:1", ""),
    {"kind": "text", "node": "paper:1"},
    {"kind": "edge", "record": "r"},
]
INVALID_BUT_SCHEMA_CONFORMING = [
    make_node("Word:a"),
    make_node("paper:" + "é" * 600),
    make_node("paper:1", ts="soon"),
    make_node("paper:1", ts="2999-01-01"),
    make_edge("author:1", "paper:1", weight=float("nan")),
    make_text("paper:1", "x" * 1_000_000),
]


def consume_records(service, suffix, partitions=1):
    consumer = KafkaConsumer(bootstrap_servers=service.address, auto_offset_reset="earliest")
    addresses = [TopicPartition(service.cluster.qualify_name(suffix), number) for number in range(partitions)]
    consumer.assign(addresses)
    count, records = sum(consumer.end_offsets(addresses).values()), []
    while len(records) < count:
        records += [record for fetched in consumer.poll(1000).values() for record in fetched]
    consumer.close()
    return records


def decode_events(records):
    return [json.loads(line) for record in records for line in record.value.splitlines()]


def test_each_method_sends_its_event_to_its_topic(service):
    with Producer(service.address, service.name) as producer:
        producer.node("Author:1", "A1", {"age": 3}, ts=datetime(2020, 1, 2, tzinfo=UTC))
        producer.label("paper:1", "db")
        producer.delete_label("paper:1")
        producer.delete_node("paper:1")
        producer.edge("writes", "author:1", "paper:1", 0.5, record=7, since=0)
        producer.delete_edge("writes", "author:1", "paper:1")
        producer.delete_record(7)
        producer.text("paper:1", "two\nlines", "title")
        producer.delete_text("paper:1")
    assert decode_events(consume_records(service, "nodes")) == [
        make_node("author:1", name="A1", attrs={"age": 3}, ts="2020-01-02T00:00:00Z"),
        make_label("paper:1", "db"),
        make_delete({"kind": "label", "node": "paper:1"}),
        make_delete(make_node("paper:1")),
    ]
    assert decode_events(consume_records(service, "edges")) == [
        make_edge("author:1", "paper:1", weight=0.5, record="7", since="1970-01-01T00:00:00Z"),
        make_delete(make_edge("author:1", "paper:1")),
        make_delete({"kind": "edge", "record": "7"}),
    ]
    assert decode_events(consume_records(service, "text")) == [
        make_text("paper:1", "two\nlines", field="title"),
        make_delete({"kind": "text", "node": "paper:1", "field": "text"}),
    ]
    with pytest.raises(UsageError, match="closed"):
        producer.node("paper:2")


def test_events_are_packed_into_records_in_order_for_each_key(service):
    service.create_inputs(3)
    service.send(make_edge(f"author:{n % 50}", "paper:1", weight=n + 2) for n in range(10_000))
    records = consume_records(service, "edges", 3)
    assert len(records) < 20
    weights = {}
    for record in records:
        for event in decode_events([record]):
            weights.setdefault((event["src"], record.partition), []).append(event["weight"])
    assert (len(weights), len({partition for _, partition in weights})) == (50, 3)
    assert all(sequence == sorted(sequence) and len(sequence) == 200 for sequence in weights.values())


def test_invalid_event_raises_immediately_and_is_not_sent(service):
    with Producer(service.cluster) as producer:
        with pytest.raises(UsageError, match="`dst` is 'paper'; it must be type:id"):
            producer.edge("writes", "author:1", "paper")
        with pytest.raises(UsageError, match="`weight`"):
            producer.send([make_edge("author:1", "paper:1"), make_edge("author:1", "paper:2", weight=-1)])
        producer.edge("writes", "author:1", "paper:3")
    assert decode_events(consume_records(service, "edges")) == [make_edge("author:1", "paper:3")]


def test_failed_delivery_raises(service):
    with service.connect_admin() as admin:
        admin.create_topics({f"{service.name}.text": {"configs": {"max.message.bytes": "1000"}}})
    with pytest.raises(HinstreamError, match="did not reach Kafka"), Producer(service.cluster) as producer:
        producer.text("paper:1", "long " * 1000)


@pytest.mark.parametrize("event", INVALID + INVALID_BUT_SCHEMA_CONFORMING, ids=lambda event: str(event)[:70])
def test_fast_validation_accepts_nothing_that_full_validation_rejects(event):
    assert make_batch([event]).rejected_indices
    assert not _passes_fast_validation(encode_events([event]))


def test_schema_of_events_agrees_with_validation():
    schema = build_json_schema("events")
    jsonschema.Draft202012Validator.check_schema(schema)
    is_valid = jsonschema.Draft202012Validator(schema).is_valid
    assert all(map(is_valid, generate_random_events(1)))
    assert not any(map(is_valid, INVALID))
