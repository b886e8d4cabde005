"""A hub under the memory limit of the real commands, and pausing."""

import gc
import re
import resource

import numpy as np

from hinstream.app.worker.circuit_breaker import CircuitBreaker
from hinstream.consumers.web.client import ADDRESS_FILE
from hinstream.state.compute.memory import measure_memory, release_unused_memory, set_memory_limit
from hinstream.stream import View
from support.cli import run_cli
from support.events import make_delete, make_node, write_events
from support.memory import COAUTHOR_EVENTS, HUB_PATH, MEBIBYTE, create_hub_events
from support.web import ApiClient, start_serve_process


def limit_address_space():
    resource.setrlimit(resource.RLIMIT_AS, (2048 * MEBIBYTE, 2048 * MEBIBYTE))


def test_commands_survive_hub_under_address_space_limit(tmp_path):
    events, options = write_events(tmp_path / "hub.jsonl", create_hub_events(12_000)), ["--dir", tmp_path / "data"]
    result = run_cli("run", events, "--similar", HUB_PATH, *options, preexec_fn=limit_address_space)
    assert f"{HUB_PATH} is suspended" in result.stderr
    reason = View.open(tmp_path / "data").stats()["suspended"][HUB_PATH]
    assert "memory limit of 2,048 MB" in reason
    available = re.search(r"([0-9,]+) MB are available", reason)[1]
    assert int(available.replace(",", "")) > 500, "an allocator has reserved the address space"
    query = "similar", "author:1", "--path", HUB_PATH, "--measure", "pagerank"
    assert "memory limit" in run_cli(*query, *options, status=1, preexec_fn=limit_address_space).stderr


def test_worker_survives_hub_and_restart(tmp_path):
    directory, flags = tmp_path / "data", ["--similar", HUB_PATH, "--memory-limit", "1GB", "--max-wait", "20ms"]
    with start_serve_process(directory, *flags):
        client = ApiClient.connect(directory)
        client.send(COAUTHOR_EVENTS + create_hub_events(12_000))
        assert "memory limit of 1,024 MB" in client.get("/stats")["suspended"][HUB_PATH]
        reply = client.request("/similar", node="author:1", path=HUB_PATH, measure="pagerank")
        assert (reply.status, "memory limit" in reply.json["error"]) == (422, True)
    (directory / ADDRESS_FILE).unlink()
    with start_serve_process(directory, *flags):
        client = ApiClient.connect(directory)
        assert list(client.get("/stats")["suspended"]) == [HUB_PATH]
        client.send([make_delete(make_node("paper:hub"))])
        assert client.get("/stats")["suspended"] == {}
        assert client.get("/schema")["paths"] == [HUB_PATH]


def test_garbage_does_not_pause_input():
    gc.collect()
    release_unused_memory()
    used = measure_memory()[0]
    brakes = CircuitBreaker(int(1.25 * used) + 20 * MEBIBYTE)
    gc.disable()
    try:
        cycle = [np.ones(used // 2 + 40 * MEBIBYTE, np.uint8)]
        cycle.append(cycle)
        assert (
            "Restart the worker with a higher --memory-limit" in CircuitBreaker(brakes.memory_limit).get_pause_reason()
        )
        del cycle
        assert brakes.get_pause_reason() is None
    finally:
        gc.enable()
        set_memory_limit(None)
