"""The nesting depth of JSON text, measured without decoding it."""

import numpy as np

from ...state.compute.arrays import Array
from ..events.lines import LineBlock
from ..events.validation import EVENT_TOO_LONG_REASON, MAX_EVENT_BYTES

MAX_NESTING_DEPTH = 100
TOO_DEEP_REASON = f"the JSON is nested too deeply; the limit is {MAX_NESTING_DEPTH} levels"

_IS_STRUCTURAL = np.isin(np.arange(256), list(b'[]{},"'))
_DEPTH_CHANGE = np.isin(np.arange(256), list(b"[{")).astype(np.int8) - np.isin(np.arange(256), list(b"]}"))


def scan_structure(text: bytes) -> tuple[Array, Array, Array]:
    """Return the offset and byte of each bracket and comma of `text` outside strings, and the depth after it."""
    data = np.frombuffer(text.replace(b"\\\\", b"__").replace(b'\\"', b"__"), np.uint8)
    offsets = np.flatnonzero(_IS_STRUCTURAL[data])
    is_quote = data[offsets] == ord('"')
    offsets = offsets[~(np.logical_xor.accumulate(is_quote) | is_quote)]
    return offsets, data[offsets], np.cumsum(_DEPTH_CHANGE[data[offsets]], dtype=np.int32)


def is_too_deep(text: bytes) -> bool:
    """Return whether the JSON `text` exceeds `MAX_NESTING_DEPTH`."""
    if text.count(b"[") + text.count(b"{") <= MAX_NESTING_DEPTH:
        return False
    return bool(scan_structure(text)[2].max(initial=0) > MAX_NESTING_DEPTH)


def find_lines_over_limits(lines: LineBlock) -> dict[int, str]:
    """Return the reason for each of `lines`, by index, that exceeds `MAX_EVENT_BYTES` or `MAX_NESTING_DEPTH`."""
    if (max_length := lines.max_line_length) <= MAX_NESTING_DEPTH:
        return {}
    reasons = {}
    if max_length > MAX_EVENT_BYTES:
        reasons = {index: EVENT_TOO_LONG_REASON for index, line in enumerate(lines) if len(line) > MAX_EVENT_BYTES}
    # `[` and `{` differ only in this bit.
    bracket_offsets = np.flatnonzero((np.frombuffer(lines.text, np.uint8) | 0x20) == ord("{"))
    bracket_counts = np.diff(bracket_offsets.searchsorted(lines.end_offsets), prepend=0)
    for index in np.flatnonzero(bracket_counts > MAX_NESTING_DEPTH).tolist():
        if index not in reasons and is_too_deep(lines[index]):
            reasons[index] = TOO_DEEP_REASON
    return reasons
