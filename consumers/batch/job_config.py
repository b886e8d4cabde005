"""Parses and stores the `[[jobs]]` tables of the settings."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import psutil

from ...state import UsageError
from ...state.common.config import convert_settings
from ...state.common.errors import DamagedFileError
from ...state.storage.atomic_files import (
    make_private_directory,
    read_checked_json,
    read_or_quarantine,
    write_checked_json,
)
from ...state.time.duration import SECOND, Duration
from .migrations import delete_format_1_job_settings, read_format_1_job_settings
from .runs import JOB_NAME_PATTERN

if TYPE_CHECKING:
    from ...mining.batch import Algorithm

# No job's name starts with a dot.
JOB_SETTINGS_FILE = "jobs/.settings.json"
_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


class _JobSettings(msgspec.Struct, forbid_unknown_fields=True):
    """The keys of a job itself. All other keys are settings of its algorithm."""

    algorithm: str
    every: str | Annotated[int, msgspec.Meta(ge=1)]
    name: str | None = None
    time_limit: str = "1h"
    memory_limit: str | None = None
    keep: Annotated[int, msgspec.Meta(ge=1)] = 3
    scheduler: str | None = None


@dataclass(frozen=True)
class Job:
    """A validated `[[jobs]]` table. Exactly one of `every_windows` and `every_seconds` is set."""

    name: str
    algorithm: Algorithm
    every_windows: int | None
    every_seconds: float | None
    time_limit_seconds: float
    memory_limit_bytes: int
    keep: int
    scheduler: str | None
    raw_settings: dict[str, Any]
    """The table in normalized form, with the contents of referenced files inlined."""


def read_jobs(directory: Path, section: Any = None, base_directory: Path = Path()) -> list[Job]:
    """Parse `section`, the `jobs` value of a settings file in `base_directory`. Raises `UsageError` if it is invalid.

    If `section` is `None`, return the jobs that are saved in `directory`.
    """
    if section is None and (saved := _read_saved_jobs(directory)):
        try:
            return read_jobs(directory, saved)
        except UsageError as error:
            raise UsageError(f"{directory / JOB_SETTINGS_FILE}: {error}") from None
    if not isinstance(section := section or [], list) or not all(isinstance(table, Mapping) for table in section):
        raise UsageError("jobs: write each job as a [[jobs]] table")
    jobs: dict[str, Job] = {}
    for number, table in enumerate(section, 1):
        try:
            job = _parse_job({key.lower().replace("-", "_"): value for key, value in table.items()}, base_directory)
        except UsageError as error:
            raise UsageError(f"job {table.get('name', number)}: {error}") from None
        if jobs.setdefault(job.name.lower(), job) is not job:
            raise UsageError(f"two jobs are named {job.name!r}; give each a unique name")
    return list(jobs.values())


def save_jobs(directory: Path, jobs: list[Job]) -> None:
    """Replace the jobs that are saved in `directory` by `jobs`."""
    path = directory / JOB_SETTINGS_FILE
    read_or_quarantine(directory, path)
    if jobs or path.parent.is_dir():
        make_private_directory(path.parent)
        write_checked_json(path, [job.raw_settings for job in jobs])
        delete_format_1_job_settings(directory)


def parse_size(text: str) -> int:
    """Return the byte count of `text`, whose units are powers of 1,024. Raises `UsageError` if it is invalid.

    >>> parse_size("1.5 GB") == parse_size("1536MiB") == 3 * 2**29
    True
    """
    match = re.fullmatch(r"\s*([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*([kmgt])(?:i?b?)\s*", text.lower())
    if match is None or not float(match[1]):
        raise UsageError(f"{text[:60]!r} is not a valid size; write it as 500MB or 4GB")
    return int(float(match[1]) * _UNITS[match[2]])


def _read_saved_jobs(directory: Path) -> Any | None:
    try:
        saved = read_checked_json(directory / JOB_SETTINGS_FILE)
        return read_format_1_job_settings(directory) if saved is None else saved
    except DamagedFileError as error:
        raise DamagedFileError(f"{error}. Give the jobs again with --config, or `jobs = []` for none") from None


def _parse_job(table: dict[str, Any], base_directory: Path) -> Job:
    from ...mining.algorithms import get_algorithm
    from .settings import configure_algorithm

    job_settings = convert_settings(
        {key: table.pop(key) for key in _JobSettings.__struct_fields__ if key in table}, _JobSettings
    )
    algorithm = configure_algorithm(get_algorithm(job_settings.algorithm), table, base_directory)
    name = algorithm.name if job_settings.name is None else job_settings.name
    if not re.fullmatch(JOB_NAME_PATTERN, name):
        raise UsageError("a name has up to 64 letters, digits, '.', '_' and '-', and starts with a letter or digit")
    windows = re.fullmatch(r"\s*([1-9][0-9]{0,15})\s*(windows?)?\s*", str(job_settings.every).lower())
    return Job(
        name,
        algorithm,
        int(windows[1]) if windows else None,
        None if windows else _parse_seconds(str(job_settings.every), 'every (such as "10m" or "50 windows")'),
        _parse_seconds(job_settings.time_limit, "time_limit"),
        psutil.virtual_memory().total // 2
        if job_settings.memory_limit is None
        else parse_size(job_settings.memory_limit),
        job_settings.keep,
        job_settings.scheduler,
        msgspec.to_builtins(algorithm) | msgspec.to_builtins(job_settings),
    )


def _parse_seconds(text: str, setting: str) -> float:
    try:
        return Duration.parse(text).approximate_micros() / SECOND
    except UsageError as error:
        raise UsageError(f"{setting}: {error}") from None
