"""The simulation's random rows, settings and input files."""

import gzip
import itertools
import json
from dataclasses import dataclass, field
from pathlib import Path

from support.events import WORDS, generate_random_events
from support.simulation_model import DAY, RETAIN_SECONDS

PATHS = "author-paper-author", "paper-word-paper", "paper-[cites>]-paper-[<cites]-paper", "order-customer-order"
RECORD_COLUMNS = "id", "state", "customer", "gone"
_INVALID_FIELDS = {"kind": "vertex"}, {"ts": "01/02/2024"}, {"op": "remove"}, {"node": "untyped", "src": "untyped"}
_TS_STEP = 20


def choose_settings(rng):
    return {
        "top_k": rng.choice([1, 2, 10]),
        "similar": rng.sample(PATHS, rng.choice([0, 1, 1, 1, 2])),
        "classify": rng.choice([[], [], [], ["paper"]]),
        "window": rng.choice([None, None, "2m", "1h"]),
        "retain": rng.choice([None, None, *RETAIN_SECONDS]),
    }


class RowGenerator:
    """Each event has a `serial`, an unknown field by which a published rejection is recognised."""

    def __init__(self, rng):
        self._rng, self.serials = rng, itertools.count(1)

    def make_events(self, count, now, ts_offset, undated_fraction):
        """Times are `ts_offset` past a multiple of `_TS_STEP`, so they often tie, but only with the same offset."""
        rng, events = self._rng, []
        for event in generate_random_events(rng.random(), count, size=4, weights=[1, 1, 2, 0.5]):
            ts_shift = rng.choices([-_TS_STEP * rng.randrange(1, 12), 600, 1.5 * DAY], [30, 1, 1])[0]
            event |= {"ts": int(now + ts_shift) // _TS_STEP * _TS_STEP + ts_offset % _TS_STEP}
            if rng.random() < undated_fraction:
                del event["ts"]
            if rng.random() < 0.04:
                event |= rng.choice(_INVALID_FIELDS) | {"bad": 1}
            events.append(event | {"serial": next(self.serials)})
        return events

    def make_records(self, count):
        """The first has a key of its own, so that two files of records never start alike."""
        rng = self._rng
        keys = [f"u{next(self.serials)}", *(f"o{rng.randrange(6)}" for _ in range(count - 1))]
        return [
            {"id": key, "state": rng.choice(["open", "paid"]), "customer": f"c{rng.randrange(3)}"}
            | {"gone": "yes" if index and rng.random() < 0.15 else ""}
            for index, key in enumerate(keys)
        ]

    def edit_row(self, row):
        """Return `row` with another value and the same identity, or `None` if it has no value."""
        if "bad" in row or row.get("op") or row.get("gone"):
            return None
        if "weight" in row:
            return row | {"weight": row["weight"] + 1}
        name = next(name for name in ("state", "name", "text", "label") if name in row)
        return row | {name: self._rng.choice([word for word in WORDS if word != row[name]])}


@dataclass
class InputFile:
    """One generation of the file `name`. `path` changes when it is rotated."""

    id: int
    name: str
    path: Path
    rows: list = field(default_factory=list)
    edit_count: int = 0

    @property
    def is_rotated(self):
        return self.path.name != self.name

    def write(self):
        if self.name.endswith(".csv"):
            lines = [",".join(RECORD_COLUMNS), *(",".join(row[name] for name in RECORD_COLUMNS) for row in self.rows)]
        else:
            lines = map(json.dumps, self.rows)
        self.path.write_text("".join(f"{line}\n" for line in lines))

    def rotate(self, compress):
        self.path = self.path.rename(self.path.with_name(f"{self.name}.{self.id + 1}"))
        if compress:
            uncompressed, self.path = self.path, self.path.with_name(f"{self.path.name}.gz")
            self.path.write_bytes(gzip.compress(uncompressed.read_bytes()))
            uncompressed.unlink()
