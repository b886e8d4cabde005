"""The job files and results of format 1, which have no checksums."""

from pathlib import Path
from typing import Any

import msgspec

from ...state.common.errors import DamagedFileError

_SETTINGS_FILE, _PUBLISHED_RUN_FILE = "jobs/.jobs.json", "jobs/.announced"


def is_format_1_manifest(manifest: dict[str, Any]) -> bool:
    """Return whether `manifest` lacks both checksum keys, which one damaged byte cannot cause."""
    return "crc32c" not in manifest and "checksums" not in manifest


def read_format_1_job_settings(directory: Path) -> Any | None:
    """Return the format 1 jobs of `directory`, or `None`. Raises `DamagedFileError` for invalid JSON."""
    if not (path := directory / _SETTINGS_FILE).exists():
        return None
    try:
        return msgspec.json.decode(path.read_bytes())
    except ValueError as error:
        raise DamagedFileError(f"{path} is damaged: {error}") from None


def delete_format_1_job_settings(directory: Path) -> None:
    """Delete the format 1 jobs of `directory`, if there are any."""
    (directory / _SETTINGS_FILE).unlink(missing_ok=True)


def read_format_1_published_run(directory: Path) -> tuple[str, int] | None:
    """Return the topic id and the last run number that `directory` published to it, or `None`."""
    path = directory / _PUBLISHED_RUN_FILE
    topic, _, run = (path.read_text(errors="replace") if path.exists() else "").rpartition(" ")
    return (topic, int(run)) if run.isdecimal() else None


def delete_format_1_published_run(directory: Path) -> None:
    """Delete the file that `read_format_1_published_run` reads."""
    (directory / _PUBLISHED_RUN_FILE).unlink(missing_ok=True)
