"""Parsing the server-sent events of `/feed`."""

import json


def read_events(response, last_window):
    """Return the events of `response` up to the marker of `last_window`, each as its name, id and data."""
    events, fields = [], {}
    while not events or events[-1][0] != "windows" or events[-1][2]["window"] < last_window:
        line = response.readline()
        assert line, "the feed ended"
        if line != b"\n":
            fields |= [line.decode().rstrip("\n").split(": ", 1)]
            continue
        if "event" in fields:
            events.append((fields["event"], fields.get("id"), json.loads(fields["data"])))
        fields = {}
    return events


def select_records(events, name):
    return [data for event, _, data in events if event == name]
