"""The Kafka source and sink satisfy the contracts of their extension points, on a real broker."""

import json
from contextlib import closing

import pytest

from hinstream.consumers import read_feed
from hinstream.consumers.topics.kafka_sink import KafkaSink
from hinstream.stream.kafka.connection import open_connection
from hinstream.stream.kafka.partition import PartitionReader
from hinstream.stream.kafka.source_factory import KafkaSourceFactory
from support.events import make_edge, make_node
from support.sinks import CRASH_POINTS, assert_exactly_once
from support.sources import assert_resumable


def test_source_resumes_between_and_inside_records(service, monkeypatch):
    # The contract compares the positions of separate reads, and `synced` is the wall time of a read.
    monkeypatch.setattr(PartitionReader, "record_synced_time", lambda self, seconds: None)
    service.create_inputs(1)
    service.produce("nodes", [make_node("paper:0"), b"not json", make_node("paper:1")])
    edges = [make_edge(f"author:{index}", "paper:1") for index in range(4)]
    service.produce("edges", ["\n".join(map(json.dumps, edges[:3])).encode(), edges[3]])
    with open_connection(service.cluster) as connection, closing(KafkaSourceFactory(connection)) as factory:
        factory.refresh_partitions(connection.admin)
        edge_input, node_input, _ = factory.partitions
        positions = [
            {
                node_input.key: node_input.make_position(node_offset),
                edge_input.key: edge_input.make_position(edge_offset) | {"lines": line_count},
            }
            for node_offset, edge_offset, line_count in [(0, 0, 0), (2, 0, 2), (3, 2, 0)]
        ]
        assert len(assert_resumable(lambda engine: factory, positions, is_ordered=False)) == 7


@pytest.mark.parametrize("crash_point", CRASH_POINTS)
def test_sink_publishes_each_window_once_across_a_crash(service, tmp_path, crash_point):
    def read_markers():
        return read_feed("windows", kafka=service.cluster, follow=False)

    with open_connection(service.cluster) as connection:
        assert_exactly_once(tmp_path, lambda: KafkaSink(connection, tmp_path), read_markers, crash_point)
