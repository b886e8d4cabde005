"""A script that decodes the workbook on standard input, and pickles its rows to standard output.

Calamine allocates a sheet's entire bounding rectangle and aborts if that fails, so it runs in a process with resource
limits. The script imports nothing of hinstream, in order to start quickly.
"""

import io
import pickle
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import batched
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError

_CHUNK_ROW_COUNT = 1024


def iter_messages(content: bytes, preferred_sheets: list[str]) -> Iterator[tuple[str, Any]]:
    """Yield `loading`, `size`, `rows` in chunks and `end` for each sheet of `content`, or `error`.

    `preferred_sheets` come first. An empty row is `None`.
    """
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for name in sorted(workbook.sheet_names, key=lambda name: name not in preferred_sheets):
            yield "loading", name
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            if sheet.end is not None:
                yield "size", (sheet.end[0] + 1, sheet.end[1] + 1)
                rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
                for chunk in batched(rows, _CHUNK_ROW_COUNT, strict=False):
                    yield "rows", list(map(_convert_row, chunk))
                yield "end", None
    except CalamineError as error:
        yield "error", str(error)


def _convert_row(row: list[Any]) -> list[Any] | None:
    if row.count("") == len(row):
        return None
    return [cell.value if isinstance(cell, CellError) else cell for cell in row]


def main() -> None:
    """Read the pickled request, apply its resource limits, and write the pickled messages."""
    content, preferred_sheets, max_memory_bytes, max_cpu_seconds = pickle.load(sys.stdin.buffer)
    limits = {resource.RLIMIT_AS: max_memory_bytes, resource.RLIMIT_CPU: max_cpu_seconds, resource.RLIMIT_CORE: 0}
    for kind, limit in limits.items():
        # This fails where the inherited limit is lower already.
        with suppress(ValueError):
            resource.setrlimit(kind, (limit, limit))
    for message in iter_messages(content, preferred_sheets):
        pickle.dump(message, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
