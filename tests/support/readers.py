"""Reading files and records into a new engine."""

import tomllib
from pathlib import Path

from hinstream.stream import Engine

FIXTURES = Path(__file__).parents[1] / "fixtures" / "readers"


def load_mappings(name):
    return tomllib.loads((FIXTURES / name).read_text(encoding="utf-8"))["mapping"]


def read_files(*paths, mappings=None):
    """Return the resulting events, and the line and reason of each rejection."""
    engine = Engine(mapping=mappings or {})
    rejections = [rejection for window in engine.read(*paths) for rejection in window.rejections]
    return list(engine.view.export()), [(rejection.position, rejection.reason) for rejection in rejections]


def send_records(records, mapping=None):
    """Return the resulting events, and the reason of each rejection."""
    engine = Engine()
    windows = engine.send(records, mapping) + engine.flush()
    return list(engine.view.export()), [rejection.reason for window in windows for rejection in window.rejections]
