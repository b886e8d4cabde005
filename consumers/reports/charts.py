"""Renders each type of chart as HTML or inline SVG."""

from collections.abc import Callable, Iterable, Sequence
from functools import singledispatch
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from ...mining.batch.pictures import Bars, Chart, Graph, Grid, Group, Heatmap, Lines, Scatter
from ...state.compute.arrays import Array
from .html import Child, format_value, is_number, make_element

_THEME_COLOUR_COUNT = 10
_MAX_POINTS = 4000
_WIDTH, _HEIGHT, _LEFT_MARGIN, _BOTTOM_MARGIN, _PADDING = 720, 380, 64, 44, 14


class Palette:
    """Assigns each name one colour throughout a report."""

    def __init__(self) -> None:
        self._indices: dict[str, int] = {}

    def get_colour(self, name: str | None) -> str:
        """Return the CSS colour of `name`, or grey for `None`."""
        if name is None:
            return "var(--faint)"
        index = self._indices.setdefault(name, len(self._indices))
        return f"var(--c{index})" if index < _THEME_COLOUR_COUNT else f"hsl({index * 137.5 % 360:.0f} 55% 55%)"

    def render_legend(self, names: Iterable[str]) -> Element:
        """Return a legend with the colour of each of `names`."""
        return make_element(
            "p.legend",
            (
                make_element("span", make_element("i", style=f"background:{self.get_colour(name)}"), name)
                for name in names
            ),
        )


def render_figure(chart: Chart, palette: Palette, heading: str = "h2") -> Element:
    """Return `chart` as a section, with its title in a `heading` element."""
    caption = make_element("p.caption", chart.caption) if chart.caption else None
    css_class = type(chart).__name__.lower()
    return make_element(
        f"section.{css_class}", make_element(heading, chart.title), caption, _render_chart(chart, palette)
    )


def render_table(columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> Element:
    """Return a table of `rows` under `columns`, with numeric columns aligned right."""
    class_suffixes = [".number" * any(is_number(row[index]) for row in rows) for index in range(len(columns))]
    head = make_element(
        "tr", (make_element(f"th{suffix}", name) for suffix, name in zip(class_suffixes, columns, strict=True))
    )
    body = (
        make_element(
            "tr",
            (
                make_element(f"td{suffix}", format_value(value))
                for suffix, value in zip(class_suffixes, row, strict=True)
            ),
        )
        for row in rows
    )
    return make_element("div.scroll", make_element("table", head, body))


@singledispatch
def _render_chart(chart: Chart, palette: Palette) -> Child:
    raise NotImplementedError(type(chart))


@_render_chart.register
def _render_group(chart: Group, palette: Palette) -> Child:
    figures = [render_figure(part, palette, "h3") for part in chart.parts if not isinstance(part, Group)]
    subgroups = [
        make_element(
            "details",
            make_element("summary", make_element("b", part.title), make_element("span", part.caption)),
            _render_chart(part, palette),
        )
        for part in chart.parts
        if isinstance(part, Group)
    ]
    return make_element("div.parts", figures) if figures else None, subgroups


@_render_chart.register
def _render_bars(chart: Bars, palette: Palette) -> Child:
    sizes = np.abs(np.nan_to_num(np.asarray(chart.values, float), posinf=0, neginf=0))
    widths = 100 * sizes / (sizes.max(initial=0) or 1)
    rows = [
        make_element(
            "li",
            make_element("i.negative" if value < 0 else "i", style=f"width:{width:.1f}%"),
            make_element("span", label, title=label),
            make_element("b", format_value(value)),
        )
        for label, value, width in zip(chart.labels, chart.values, widths, strict=True)
    ]
    return make_element("ol", rows) if rows else make_element("p.caption", "None.")


@_render_chart.register
def _render_grid(chart: Grid, palette: Palette) -> Child:
    return render_table(chart.columns, chart.rows)


@_render_chart.register
def _render_heatmap(chart: Heatmap, palette: Palette) -> Child:
    max_value = np.abs(chart.values).max(initial=0) or 1

    def render_cell(value: float) -> Element:
        shade = f"background:color-mix(in srgb,var(--c0) {55 * abs(value) / max_value:.0f}%,transparent)"
        return make_element(
            "td", format_value(value if isinstance(value, np.integer) else round(value, 3)), style=shade
        )

    head = make_element("tr", make_element("th"), (make_element("th", name) for name in chart.columns))
    body = (
        make_element("tr", make_element("th", name), map(render_cell, row))
        for name, row in zip(chart.rows, chart.values, strict=True)
    )
    return make_element("div.scroll", make_element("table", head, body))


@_render_chart.register
def _render_lines(chart: Lines, palette: Palette) -> Child:
    curves = {name: _select_finite(x, y)[0] for name, (x, y) in chart.curves.items()}
    points = np.concatenate([np.empty((0, 2)), *curves.values()])
    to_pixels, ticks = _compute_scales(points)
    elements: list[Element] = []
    for x in ticks[0]:
        elements.append(
            make_element("text", f"{x:g}", x=to_pixels(x, 0)[0], y=_HEIGHT - _BOTTOM_MARGIN + 18, text_anchor="middle")
        )
    for y in ticks[1]:
        pixel_y = to_pixels(0, y)[1]
        elements.append(make_element("line.rule", x1=_LEFT_MARGIN, x2=_WIDTH - _PADDING, y1=pixel_y, y2=pixel_y))
        elements.append(make_element("text", f"{y:g}", x=_LEFT_MARGIN - 8, y=pixel_y + 4, text_anchor="end"))
    elements.append(
        make_element("text", chart.x_label, x=(_WIDTH + _LEFT_MARGIN) / 2, y=_HEIGHT - 4, text_anchor="middle")
    )
    elements.append(
        make_element("text", chart.y_label, transform=f"translate(12 {_HEIGHT // 2}) rotate(-90)", text_anchor="middle")
    )
    for name, curve in curves.items():
        sampled = curve[_sample_indices(len(curve), _WIDTH)]
        coordinates = " ".join("{:.1f},{:.1f}".format(*to_pixels(x, y)) for x, y in sampled)
        elements.append(make_element("polyline", points=coordinates, style=f"stroke:{palette.get_colour(name)}"))
    return _render_svg(chart, elements, _WIDTH, _HEIGHT), palette.render_legend(curves)


@_render_chart.register
def _render_scatter(chart: Scatter, palette: Palette) -> Child:
    points, finite_rows = _select_finite(chart.x, chart.y)
    to_pixels, _ = _compute_scales(points)
    groups = [None] * len(chart.x) if chart.groups is None else chart.groups
    names = sorted({group for group in groups if group is not None})
    legend, elements = palette.render_legend(names[:40]), []
    rows: list[int] = finite_rows.tolist()
    for index in sorted(
        _sample_indices(len(points), _MAX_POINTS).tolist(), key=lambda index: groups[rows[index]] is not None
    ):
        x, y = to_pixels(*points[index])
        tooltip = None if chart.labels is None else make_element("title", chart.labels[rows[index]])
        colour = palette.get_colour(groups[rows[index]]) if names else "var(--c0)"
        elements.append(
            make_element("circle", tooltip, cx=x, cy=y, r=2.6 if len(points) > 200 else 5, style=f"fill:{colour}")
        )
    return _render_svg(chart, elements, _WIDTH, _HEIGHT), legend


@_render_chart.register
def _render_graph(chart: Graph, palette: Palette) -> Child:
    angles = np.linspace(0, 2 * np.pi, len(chart.labels), endpoint=False)
    x, y = 120 + 62 * np.sin(angles), 92 - 62 * np.cos(angles)
    elements = [
        make_element("line", x1=x[source], y1=y[source], x2=x[target], y2=y[target]) for source, target in chart.edges
    ]
    for index, label in enumerate(chart.labels):
        tag = "circle.marked" if index == chart.highlighted else "circle"
        elements.append(make_element(tag, cx=x[index], cy=y[index], r=9, style=f"fill:{palette.get_colour(label)}"))
        elements.append(
            make_element("text", label, x=x[index], y=y[index] + (-15 if y[index] < 92 else 23), text_anchor="middle")
        )
    return _render_svg(chart, elements, 240, 184)


def _render_svg(chart: Chart, elements: list[Element], width: int, height: int) -> Element:
    return make_element("svg", elements, viewBox=f"0 0 {width} {height}", role="img", aria_label=chart.title)


def _select_finite(x: Any, y: Any) -> tuple[Array, Array]:
    points = np.column_stack([np.asarray(x, float), np.asarray(y, float)])
    rows = np.flatnonzero(np.isfinite(points).all(axis=1))
    return points[rows], rows


def _sample_indices(count: int, max_count: int) -> Array:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)


def _compute_scales(points: Array) -> tuple[Callable[[float, float], tuple[float, float]], list[Array]]:
    """Return the function from data to pixel coordinates, and the ticks of each axis."""
    low, high = (points.min(axis=0), points.max(axis=0)) if len(points) else (np.zeros(2), np.ones(2))
    span = np.where(high > low, high - low, 1.0)
    ticks = []
    for start, length in zip(low, span, strict=True):
        step = next(
            step for step in 10 ** np.floor(np.log10(length / 6)) * np.array([1, 2, 5, 10]) if length / step <= 6
        )
        ticks.append(np.arange(np.ceil(start / step), np.floor((start + length) / step + 1e-9) + 1) * step + 0.0)

    def to_pixels(x: float, y: float) -> tuple[float, float]:
        x_fraction, y_fraction = (x - low[0]) / span[0], (y - low[1]) / span[1]
        return _LEFT_MARGIN + x_fraction * (_WIDTH - _LEFT_MARGIN - _PADDING), _PADDING + (1 - y_fraction) * (
            _HEIGHT - _BOTTOM_MARGIN - _PADDING
        )

    return to_pixels, ticks
