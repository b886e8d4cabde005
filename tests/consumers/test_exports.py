import csv
import json

import pyarrow.parquet as pq
import pytest

from hinstream.consumers.exports import export, node_table, to_networkx
from hinstream.consumers.tables import write_csv
from hinstream.state import HinstreamError
from hinstream.stream import Engine
from support.events import make_edge, make_label, make_node, make_text
from support.snapshots import build_snapshot

EVENTS = [
    make_node('author:<é&">', name="=1+1", attrs={"age": 40, "type": "guest", "@mixed": 1, "seen": True}),
    make_node("paper:1", attrs={"age": 0.5, "@mixed": "x"}),
    make_text("paper:1", "-1 & <b>"),
    make_label("paper:1", "db"),
    make_edge('author:<é&">', "paper:1", weight=2, ts="2001-02-03T04:05:06.5Z"),
    make_edge('author:<é&">', "paper:1", record="again"),
]


def test_parquet_export_contains_nodes_and_edges(tmp_path):
    nodes, edges = (pq.read_table(path).to_pylist() for path in export(build_snapshot(EVENTS), tmp_path, "parquet"))
    expected = {"node": "paper:1", "type": "paper", "label": "db", "text": "-1 & <b>", "age": 0.5, "attr_type": None}
    assert nodes[1].items() >= expected.items()
    assert [(row["weight"], row["ts"] and row["ts"].microsecond) for row in edges] == [(1, None), (2, 500_000)]
    with pytest.raises(HinstreamError, match="exists"):
        export(build_snapshot(EVENTS), tmp_path, "parquet")


def test_csv_export_escapes_formulas_and_round_trips(tmp_path):
    nodes, edges = export(build_snapshot(EVENTS), tmp_path, "csv")
    cells = [cell for row in csv.reader(nodes.read_text("utf-8").splitlines()) for cell in row]
    assert {"'=1+1", "'-1 & <b>", "'@mixed"} <= set(cells)
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)
    with (tmp_path / "names.csv").open("w") as file:
        write_csv([make_node("a:1", name="=1+1")], ["node", "name"], file)
    engine = Engine()
    list(engine.read(tmp_path / "names.csv", edges))
    assert make_node("a:1", name="=1+1") in engine.view.export()
    assert engine.view.stats()["edges"] == {"writes": 1}


def test_graphml_equals_networkx_and_graph_round_trips(tmp_path):
    networkx = pytest.importorskip("networkx")
    graph = to_networkx(build_snapshot(EVENTS))
    (file,) = export(build_snapshot(EVENTS), tmp_path / "net.graphml", "graphml")
    graphml_graph = networkx.read_graphml(file)
    assert (graphml_graph.nodes, graphml_graph.adj) == (graph.nodes, graph.adj)
    assert graph.number_of_edges() == 2
    assert networkx.utils.graphs_equal(to_networkx(build_snapshot(graph)), graph)


def test_graph_without_type_attributes_is_accepted():
    graph = pytest.importorskip("networkx").karate_club_graph()
    snapshot = build_snapshot(graph)
    assert (snapshot.types, sum(snapshot.schema.values())) == ({"node": 34}, 78)
    assert snapshot.attrs("node")[0] == graph.nodes[0]
    assert snapshot.matrix("node-[link>]-node").sum() == graph.size("weight")


def test_sparse_attributes_share_one_column_without_loss():
    expected = {f"n:{index}": {f"rare{index}": index, "common": index % 3} for index in range(2000)}
    snapshot = build_snapshot([make_node(key, attrs=attrs) for key, attrs in expected.items()])
    table = node_table(snapshot)
    assert table.num_columns == 5 + 1 + 100 + 1
    actual = {}
    for row in table.drop_columns("type").to_pylist():
        key, other_attrs = row.pop("node"), json.loads(row.pop("other_attrs") or "{}")
        actual[key] = {name: value for name, value in row.items() if value is not None} | other_attrs
    assert actual == expected
    assert dict(to_networkx(snapshot).nodes) == {key: {"type": "n"} | attrs for key, attrs in expected.items()}
