"""The recovery that a crashed directory needs before a backup."""

from pathlib import Path

from ...state import HinstreamError
from ...stream import View
from ...stream.log.segments import read_log_extent
from ...stream.sources.input_log import get_log_position
from ..feeds.file_sink import count_unsaved_windows
from .maintenance import lock_directory
from .pipeline import Pipeline


def recover_if_crashed(directory: Path) -> View | None:
    """Return the checkpoint of `directory`, after recovering any later input; `None` if a writer has the lock.

    Until recovery has run, events from files are in no log, and a logged erasure is not applied.
    """
    view, extent = View.open(directory), read_log_extent(directory)
    has_logged_input = extent and extent.end > get_log_position(view.positions)["offset"]
    if not (has_logged_input or count_unsaved_windows(directory, view)):
        return view
    try:
        lock_directory(directory).release()
    except HinstreamError:
        return None
    Pipeline(directory).close()
    return View.open(directory)
