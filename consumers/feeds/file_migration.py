"""Feed files of format 1, which have no checksums."""

from functools import lru_cache
from pathlib import Path

from ...state.common.errors import DamagedFileError
from .checksums import FeedChecksums
from .file_recovery import decode_window, find_last_marker, inspect_feed


def compute_format_1_checksums(path: Path) -> FeedChecksums:
    """Compute the checksums of the feed file `path`, for a reader. Raises `DamagedFileError` for an invalid line."""
    marker = find_last_marker(path.with_stem("windows"), None)
    return _compute_checksums(path, decode_window(marker) if marker else 0, path.stat().st_mtime_ns)


@lru_cache(1)
def _compute_checksums(path: Path, last_window: int, modified_ns: int) -> FeedChecksums:
    """`modified_ns` is only a cache key."""
    inspection = inspect_feed(path, None, last_window)
    if inspection.damage:
        raise DamagedFileError(inspection.damage)
    return FeedChecksums({path.stem: inspection.checksums}, last_window)


def delete_format_1_files(feed_directory: Path) -> None:
    """Delete `.compacted` from `feed_directory`. It only scheduled compactions, so at most one is repeated."""
    if (path := feed_directory / ".compacted").exists():
        path.unlink()
