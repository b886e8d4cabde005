import json
import math
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from hinstream.consumers.monitoring.metrics import MAX_LABEL_VALUES, OTHER_LABEL_VALUE
from hinstream.mining.similarity import LivePathSim
from hinstream.state.compute.memory import MemoryLimitError
from hinstream.stream.model.engine_state import MiningResults
from support.broker import find_free_ports, wait_until
from support.events import ManualClock, make_delete, make_edge, make_label, make_node, make_text
from support.programs import require_program
from support.web import BIBLIOGRAPHY_EVENTS, ApiClient, serve_in_thread

ROOT = Path(__file__).parents[3]
DEPLOY = ROOT / "deploy"
TOKEN = "0123456789abcdef"
SETTINGS = {"classify": ["paper"], "similar": ["author-paper-author"]}


def scrape_series(api, name):
    """Return the values of the metric `hinstream_{name}`, keyed by their label values."""
    families = text_string_to_metric_families(api.request("/metrics").body.decode())
    samples = (sample for family in families for sample in family.samples)
    return {tuple(sample.labels.values()): sample.value for sample in samples if sample.name == f"hinstream_{name}"}


def run_promtool(*arguments, **options):
    result = subprocess.run([require_program("promtool"), *arguments], capture_output=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode()


def test_metrics_count_events_labels_and_checkpoints(tmp_path):
    with serve_in_thread(tmp_path, **SETTINGS) as api:
        api.send([*BIBLIOGRAPHY_EVENTS, "{"])
        wait_until(lambda: api.context.view.state.is_converged)
        changes = scrape_series(api, "label_changes_total")["paper",]
        api.send([make_label("paper:2", "db"), make_label("paper:4", "db")])
        assert scrape_series(api, "events_total") == {
            **{(kind, "accepted"): count for kind, count in {"node": 3, "edge": 7, "text": 4, "label": 4}.items()},
            ("unknown", "rejected"): 1,
        }
        assert scrape_series(api, "scored_labels_total") == {("correct", "paper"): 1, ("wrong", "paper"): 1}
        assert scrape_series(api, "label_changes_total") == {("paper",): changes + 1}
        assert scrape_series(api, "edges") == {("writes",): 5, ("cites",): 2}
        assert scrape_series(api, "event_to_feed_seconds_count") == {(): 2}
        wait_until(lambda: scrape_series(api, "class_nodes") == {("db", "paper"): 3, ("ml", "paper"): 1})
        wait_until(lambda: [sample["accuracy"] for sample in api.get("/timeline")[-1:]] == [0.5])
        assert scrape_series(api, "unsaved_windows")[()] >= 2
        wait_until(lambda: api.context.view.state.is_converged)
        api.request("/checkpoint", b"")
        assert scrape_series(api, "unsaved_windows") == {(): 0}
        assert b"_created" not in api.request("/metrics").body


def test_metrics_count_conflicts_expiry_and_erasure(tmp_path):
    with serve_in_thread(tmp_path, retain="1y") as api:
        api.send(
            [make_node("paper:1", name="new", ts="2020-01-02"), make_edge("author:old", "paper:2", ts="2020-01-02")]
        )
        api.send(
            [make_node("paper:1", name="stale", ts="2020-01-01"), {"kind": "node", "op": "erase", "node": "user:x"}]
        )
        api.send([make_node("user:x", ts="2020-01-02"), make_node("paper:3", ts="2024-01-01")])
        names = "superseded_events_total", "erased_events_total", "expired_entries_total"
        assert [scrape_series(api, name)[()] for name in names] == [1, 1, 2]
        assert [api.get("/windows")[0][field] for field in ("superseded", "erased", "expired")] == [0, 1, 2]


def test_metrics_count_replaced_records(tmp_path):
    mapping = {"key": "id", "nodes": {"order": {"id": "id", "text": "note"}}}
    with serve_in_thread(tmp_path, mapping={"orders": mapping}) as api:
        for note, expected_count in ("first", 0), ("second", 1):
            api.send([{"id": "o1", "note": note}])
            assert scrape_series(api, "replaced_records_total") == {(): expected_count}


def test_unconfirmed_time_jump_and_suspended_path_appear_in_metrics_and_status(tmp_path, monkeypatch):
    path = "author-paper-author"
    with serve_in_thread(tmp_path, retain="1y", similar=[path]) as api:
        api.send([make_edge(f"author:{number}", f"paper:{number}", ts="2010-01-01") for number in range(1500)])
        assert (scrape_series(api, "held_time_jump"), scrape_series(api, "path_suspended")) == ({(): 0}, {(path,): 0})
        api.send([make_node("paper:stray", ts="2020-01-01")])
        assert scrape_series(api, "held_time_jump") == {(): 1}
        [warning] = api.get("/status")["warnings"]
        assert warning.startswith("Expiry is paused: event time jumped from 2010")

        def exceed_limit(*arguments):
            raise MemoryLimitError("it needs 9 GB")

        monkeypatch.setattr(LivePathSim, "update", exceed_limit)
        api.send([make_edge("author:1", "paper:2", ts="2010-01-01")])
        assert scrape_series(api, "path_suspended") == {(path,): 1}
        assert api.get("/status")["warnings"][0].startswith(f"The live path {path} is suspended: ")


def test_label_cardinality_is_bounded(tmp_path):
    def generate_distinct_labels(prefix):
        for n in range(100):
            yield from (
                make_edge(f"{prefix}{n}:1", f"paper:{n}", f"{prefix}{n}"),
                make_label(f"paper:{n}", f'{prefix}"\n{n}'),
            )

    with serve_in_thread(tmp_path, classify=["paper"]) as api:
        api.send(generate_distinct_labels("a"))
        wait_until(lambda: sum(scrape_series(api, "class_nodes").values()) == 100)
        for n in range(3):
            api.request(f"/no-such-route-{n}")
        before = {name: scrape_series(api, name).keys() for name in ("nodes", "edges", "class_nodes")}
        api.send([*map(make_delete, generate_distinct_labels("a")), *generate_distinct_labels("b")])
        wait_until(lambda: scrape_series(api, "class_nodes")[OTHER_LABEL_VALUE, "paper"] == 100)
        for name, labels in before.items():
            assert len(labels) == MAX_LABEL_VALUES + 1
            assert scrape_series(api, name).keys() == labels
        assert scrape_series(api, "edges")[OTHER_LABEL_VALUE,] == 100
        assert scrape_series(api, "http_requests_total")["(unknown)", "404"] == 3


def test_slow_path_warning_is_logged_once_and_clears(tmp_path, monkeypatch, caplog):
    clock, update = ManualClock(), LivePathSim.update
    monkeypatch.setattr("hinstream.stream.engine.MiningResults", lambda _: MiningResults(clock))

    def update_slowly_for_papers(live_path, *arguments):
        clock.now += 5 * (live_path.counts.path.types[0] == "paper")
        return update(live_path, *arguments)

    with serve_in_thread(tmp_path, similar=["author-paper-author", "paper-author-paper"]) as api:
        with monkeypatch.context() as patch:
            patch.setattr(LivePathSim, "update", update_slowly_for_papers)
            for number in range(4):
                api.send([make_edge("author:a1", f"paper:{number}")])
                assert len(warnings := api.get("/status")["warnings"]) == (number >= 2)
        assert "paper-author-paper is too dense to keep up: it takes 5.0 s" in warnings[0]
        assert [message for message in caplog.messages if "dense" in message] == warnings
        api.send([make_edge("author:a2", "paper:1")])
        assert api.get("/status")["warnings"] == []


def test_promtool_accepts_configuration_and_alert_cases():
    run_promtool("check", "config", "--syntax-only", DEPLOY / "prometheus" / "prometheus.yml")
    run_promtool("check", "rules", DEPLOY / "prometheus" / "alerts.yml")
    run_promtool("test", "rules", Path(__file__).with_name("alert_cases.yml"))


@pytest.fixture
def scraped_worker(tmp_path):
    """Clients of a worker, and of a Prometheus that scrapes it with the shipped configuration."""
    command, [port] = require_program("prometheus"), find_free_ports(1)
    with serve_in_thread(tmp_path / "network", TOKEN, **SETTINGS) as api:
        (tmp_path / "token").write_text(TOKEN)
        config = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
        config["global"]["scrape_interval"] = "500ms"
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["authorization"]["credentials_file"] = str(tmp_path / "token")
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{api.port}"]
        (tmp_path / "config.yml").write_text(yaml.safe_dump(config))
        flags = "--config.file=config.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address=127.0.0.1:{port}"
        with subprocess.Popen([command, *flags, "--log.level=error"], cwd=tmp_path) as process:
            try:
                yield api, ApiClient(port)
            finally:
                process.kill()


def test_every_grafana_query_returns_data(scraped_worker):
    api, prometheus = scraped_worker
    panels = json.loads((DEPLOY / "grafana" / "hinstream.json").read_text())["panels"]
    empty_queries = {target["expr"] for panel in panels for target in panel["targets"]}
    assert len(empty_queries) >= len(panels) > 10

    def has_data(query):
        query = query.replace("$instance", f"127.0.0.1:{api.port}").replace("$__rate_interval", "1m")
        with suppress(ConnectionError):
            response = prometheus.request("/api/v1/query", query=query)
            assert response.status in (200, 503), response.body
            return response.status == 200 and any(
                math.isfinite(float(r["value"][1])) for r in response.json["data"]["result"]
            )
        return False

    api.send(BIBLIOGRAPHY_EVENTS)
    wait_until(lambda: has_data('up{job="hinstream"} == 1'))
    for number in range(100):
        api.send([make_text(f"paper:new{number}", "join"), make_edge("author:a1", f"paper:new{number}")])
        api.send([make_label(f"paper:new{number}", "db"), make_node("paper:old", ts=1)])
        wait_until(lambda: has_data(f"hinstream_labels >= {3 + number}"))  # noqa: B023
        if not (empty_queries := {query for query in empty_queries if not has_data(query)}):
            break
    assert empty_queries == set()

    exposition = api.request("/metrics").body
    run_promtool("check", "metrics", input=exposition)
    names = [family.name for family in text_string_to_metric_families(exposition.decode())]
    manual = (ROOT / "docs" / "operations.md").read_text(encoding="utf-8")
    assert [name for name in names if name.startswith("hinstream_") and name not in manual] == []
