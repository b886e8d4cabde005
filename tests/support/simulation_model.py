"""The simulation's reference model: the network that the documented rules derive from all input."""

import math
from collections import Counter
from dataclasses import dataclass, field

from support import oracle

DAY = 86_400
UNDATED_TS = -1e18
"""The rank of an undated event that precedes all dated ones."""
RETAIN_SECONDS = {None: None, "5m": 300, "1h": 3600, "30d": 30 * DAY}
MAPPING = {
    "key": "id",
    "deleted": "gone",
    "nodes": {"order": {"id": "id", "label": "state"}, "customer": {"id": "customer"}},
    "edges": [{"src": "customer", "rel": "placed", "dst": "order"}],
}


@dataclass
class ReadRow:
    """A row of a file as it was last read, with the rank that it keeps when the file is read again."""

    row: dict
    arrival: int
    ts: float | None


@dataclass
class Model:
    """A row is an event, a record of `MAPPING` (it has an `id`), or an invalid event (it has a `bad` number)."""

    settings: dict
    events: list = field(default_factory=list)
    """Each with its rank as `ts` and `arrival`, in the order of receipt."""
    records: dict = field(default_factory=dict)
    rows_by_file: dict = field(default_factory=dict)
    rejected: Counter = field(default_factory=Counter)
    """By `serial`, how often a row was rejected."""
    newest_ts: float = UNDATED_TS
    event_time: float = -math.inf
    arrival: int = 0

    def send_rows(self, rows, now):
        self.arrival += 1
        for row in rows:
            self._receive_row(row, now, self.arrival, self.newest_ts)

    def is_edited(self, file_id, rows):
        return any(old.row != row for old, row in zip(self.rows_by_file.get(file_id, ()), rows, strict=False))

    def read_file(self, file_id, rows, now):
        """Receive the new rows, and after an edit the others again, at their original rank.

        A row that was rejected has no rank, and is checked against `now` again.
        """
        previous_rows = self.rows_by_file.setdefault(file_id, [])
        if self.is_edited(file_id, rows):
            newest_in_file = UNDATED_TS
            for old, row in zip(previous_rows, rows, strict=False):
                old.row = row
                row = row | {"ts": old.ts} if old.ts and "ts" in row else row
                ts = self._receive_row(row, now, old.arrival, max(old.ts or UNDATED_TS, newest_in_file))
                newest_in_file = max(newest_in_file, ts if ts and "ts" in row else UNDATED_TS)
        self.arrival += 1
        for row in rows[len(previous_rows) :]:
            previous_rows.append(ReadRow(row, self.arrival, self._receive_row(row, now, self.arrival, self.newest_ts)))

    def expire_events(self):
        """Remove the events that are expired at `event_time`, so that a longer `retain` does not restore them."""
        if (seconds := RETAIN_SECONDS[self.settings["retain"]]) is None:
            return
        active_ids = {id(event) for event in oracle.compute_active_events(self._sort_events()).values()}

        def is_retained(event):
            is_recent = event["ts"] >= self.event_time - seconds
            if event.get("op") == "delete":
                return is_recent or event["kind"] in ("node", "label")
            return id(event) in active_ids and (is_recent or event["is_undated"] or event["kind"] == "label")

        self.events = list(filter(is_retained, self.events))

    def compute_active_events(self):
        """Return the active events by identity. Call `expire_events` first."""
        active_events = oracle.compute_active_events(self._sort_events())
        events = [event | {"ts": None} if event["is_undated"] else event for event in active_events.values()]
        for _, record in self.records.values():
            if not record["gone"]:
                order, customer = f"order:{record['id']}", f"customer:{record['customer']}"
                events += [
                    {"kind": "label", "node": order, "label": record["state"]},
                    {
                        "kind": "edge",
                        "rel": "placed",
                        "src": customer,
                        "dst": order,
                        "record": f"orders:{record['id']}",
                    },
                ]
        return {oracle.get_identity(event): event for event in events}

    def _sort_events(self):
        return sorted(self.events, key=lambda event: event["arrival"])

    def _receive_row(self, row, now, arrival, undated_ts):
        """Return the `ts` at which an accepted event ranks."""
        if "id" in row:
            if arrival >= self.records.get(row["id"], (0,))[0]:
                self.records[row["id"]] = arrival, row
            return None
        if "bad" in row or row.get("ts", now) > now + DAY:
            self.rejected[row["serial"]] += 1
            return None
        ts = min(row["ts"], now) if "ts" in row else undated_ts
        self.events.append(row | {"ts": ts, "arrival": arrival, "is_undated": "ts" not in row})
        self.newest_ts = max(self.newest_ts, ts)
        if "ts" in row and row["kind"] != "label":
            self.event_time = max(self.event_time, ts)
        return ts
