"""Builds HTML as an element tree, so that text is always escaped."""

from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

type Child = Element | str | Iterable[Child] | None


def make_element(name: str, /, *children: Child, **attributes: Any) -> Element:
    """Return the element `name` with `children`. `name.class` sets a class, and `_` in `attributes` becomes `-`."""
    name, _, classes = name.partition(".")
    formatted = {
        key.replace("_", "-"): f"{value:.1f}" if isinstance(value, float) else str(value)
        for key, value in attributes.items()
        if value is not None
    }
    element = Element(name, ({"class": classes} if classes else {}) | formatted)
    _append_children(element, children)
    return element


def is_number(value: Any) -> bool:
    """Return whether `value` is a Python or numpy number other than a bool."""
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def format_value(value: Any) -> str:
    """Return `value` as a short string.

    >>> [format_value(value) for value in (12345, 0.97531, 1234.5, 2.09e-5, None, [1, 2])]
    ['12,345', '0.975', '1,234', '2.09e-05', '-', '1, 2']
    """
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(format_value, value[:8])) + (", …" if len(value) > 8 else "") or "-"
    if isinstance(value, dict):
        return format_value([f"{key}: {format_value(item)}" for key, item in list(value.items())[:9]])
    if is_number(value):
        return f"{value:,.0f}" if isinstance(value, int | np.integer) or 100 <= abs(value) < 1e12 else f"{value:.3g}"
    return "-" if value is None else str(value)


def _append_children(element: Element, children: Iterable[Child]) -> None:
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif isinstance(child, str):
            if len(element):
                element[-1].tail = (element[-1].tail or "") + child
            else:
                element.text = (element.text or "") + child
        elif child is not None:
            _append_children(element, child)
