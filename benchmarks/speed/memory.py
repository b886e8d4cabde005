"""Memory."""

import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import APVPA, HINSTREAM, MILLION, generate_stream, run_command

from hinstream.state.compute.memory import release_unused_memory
from hinstream.stream import Engine


def read_resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def measure_edges_only() -> str:
    list(Engine().read(generate_stream(MILLION // 10, only=b'"edge"')))
    release_unused_memory()
    path, before, engine = generate_stream(10 * MILLION, only=b'"edge"'), read_resident_bytes(), Engine()
    for _ in engine.read(path):
        pass
    stats = engine.view.stats()
    edges, nodes = sum(stats["edges"].values()), sum(stats["nodes"].values())
    return f"{edges:,} edges on {nodes:,} nodes: {(read_resident_bytes() - before) / edges:.0f} resident bytes an edge"


def measure_fresh_ids() -> str:
    engine, sizes = Engine(window="1s", retain="20s", classify=["paper"], similar=["author-paper-author"]), []
    for second in range(1000):
        papers = [f"paper:{second}-{number}" for number in range(100)]
        events = [{"kind": "edge", "rel": "w", "src": f"author:{p[:-1]}", "dst": p} for p in papers]
        events += [{"kind": "text", "node": p, "text": f"w{second}x{n} all{second}"} for n, p in enumerate(papers)]
        events.append({"kind": "label", "node": papers[0], "label": f"c{second % 3}"})
        events.append({"kind": "label", "op": "delete", "node": f"paper:{second - 20}-0"})
        engine.send(event | {"ts": second} for event in events)
        sizes.append(read_resident_bytes())
    return f"fresh ids under retain: {sizes[199] / 1e6:.0f} MB after 200 windows, {sizes[-1] / 1e6:.0f} MB after 1,000"


def measure() -> Iterator[str]:
    # Each in a process of its own, so that no other row's memory counts.
    yield from (
        run_command(sys.executable, __file__, part.__name__).output.strip()
        for part in (measure_edges_only, measure_fresh_ids)
    )
    with TemporaryDirectory() as directory:
        run = run_command(
            HINSTREAM,
            "run",
            generate_stream(10 * MILLION),
            "--classify",
            "paper",
            "--similar",
            APVPA,
            "--dir",
            directory,
        )
        yield f"10M events, classifier and APVPA live: peak {run.peak_bytes / 1e9:.2f} GB, {run.seconds:.0f} s"
        size = max(path.stat().st_size for path in Path(directory, "checkpoints").iterdir())
        query = run_command(HINSTREAM, "similar", "author:7", "--path", APVPA, "--dir", directory)
        Path(directory, "none.jsonl").touch()
        restart = run_command(HINSTREAM, "run", Path(directory, "none.jsonl"), "--dir", directory)
        yield f"checkpoint of {size / 1e9:.2f} GB: restart {restart.seconds:.1f} s, a query {query.seconds:.1f} s"


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
