"""Renders `report.html`, a self-contained file without scripts."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from ...mining.batch import Algorithm, Result
from .charts import Palette, render_figure, render_table
from .html import format_value, is_number, make_element

CONTENT_SECURITY_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PREVIEW_ROW_COUNT = 10


def render_report(algorithm: Algorithm, result: Result, manifest: dict[str, Any]) -> str:
    """Return the HTML report of `result`, which `algorithm` produced in the run that `manifest` describes."""
    palette, snapshot = Palette(), manifest["snapshot"] or {}
    details = [
        snapshot and f"Window {snapshot['window']:,}",
        snapshot.get("time") and f"event time {snapshot['time']}",
        *(f"{name} {time}" for name, time in (manifest["period"] or {}).items() if time),
        f"run {manifest['started']} in {manifest['seconds']:.1f} s",
    ]
    settings = [(name, format_value(value)) for name, value in manifest["settings"].items()]
    head = make_element(
        "head",
        make_element("meta", charset="utf-8"),
        make_element("meta", http_equiv="Content-Security-Policy", content=CONTENT_SECURITY_POLICY),
        make_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        make_element("title", f"{algorithm.name} · hinstream"),
        make_element("style", Path(__file__).with_suffix(".css").read_text(encoding="utf-8")),
    )
    body = make_element(
        "body",
        make_element(
            "header",
            make_element("h1", make_element("span", "hinstream mine "), algorithm.name),
            make_element("p", (type(algorithm).__doc__ or "").partition("\n")[0]),
            make_element("p.caption", " · ".join(filter(None, details))),
        ),
        make_element("dl", (_render_metric(name, value) for name, value in result.metrics.items() if is_number(value))),
        (make_element("p.note", note) for note in result.notes),
        (render_figure(chart, palette) for chart in result.pictures),
        make_element(
            "section",
            make_element("h2", "Tables"),
            (_render_preview(name, result, manifest["format"]) for name in result.tables),
        ),
        make_element("section", make_element("h2", "Settings"), render_table(["setting", "value"], settings)),
    )
    return "<!doctype html>\n" + tostring(make_element("html", head, body, lang="en"), "unicode", method="html")


def _render_metric(name: str, value: float) -> Element:
    return make_element("div", make_element("dt", name.replace("_", " ")), make_element("dd", format_value(value)))


def _render_preview(name: str, result: Result, table_format: str) -> Element:
    table = result[name]
    rows = [list(row.values()) for row in table.slice(0, _PREVIEW_ROW_COUNT).to_pylist()]
    summary = make_element(
        "summary", make_element("b", f"{name}.{table_format}"), make_element("span", f"{len(table):,} rows")
    )
    return make_element("details", summary, render_table(table.column_names, rows))
