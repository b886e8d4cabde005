"""The runs of scheduled jobs: their directories under `DIR/jobs/`, and the `jobs` feed."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from ...state import NotFoundError
from ...state.common.errors import DamagedFileError, format_choices
from ...state.storage.atomic_files import (
    get_permissions,
    make_private_directory,
    open_private_file,
    quarantine_file,
    read_checked_json,
    read_or_quarantine,
    replace_atomically,
    sync_file,
    write_checked_json,
)

JOB_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
PUBLISHED_RUN_FILE = "jobs/.announced.json"
_MAX_RUN_RECORDS = 500
_MODEL_CACHE_SIZE = 8

JobOutcome = Literal["done", "failed", "out of time", "out of memory"]

log = logging.getLogger(__name__)


class JobRun(msgspec.Struct, frozen=True):
    """A finished run of a job. Runs are numbered across jobs. `folder` is relative to the worker's directory."""

    job: str
    run: int
    algorithm: str
    outcome: JobOutcome
    window: int
    started: str
    seconds: float
    peak_bytes: int
    error: str | None = None
    folder: str | None = None
    tables: dict[str, int] = {}
    metrics: dict[str, Any] = {}


def get_job_directory(directory: Path, job: str) -> Path:
    """Return the parent of the run directories of `job` in `directory`."""
    return directory / "jobs" / job


def list_run_directories(directory: Path, job: str) -> list[Path]:
    """Return the retained results of `job` in `directory`, oldest first. Each is complete and immutable."""
    return sorted(get_job_directory(directory, job).glob("[0-9]" * 9)) if re.fullmatch(JOB_NAME_PATTERN, job) else []


def list_all_results(directory: Path) -> list[Path]:
    """Return the run directories of all jobs in `directory`."""
    return [path for job in sorted(directory.glob("jobs/*/")) for path in list_run_directories(directory, job.name)]


def find_latest_run(directory: Path, job: str) -> Path:
    """Return the newest run directory of `job` in `directory`. Raises `NotFoundError` if there is none."""
    if not (run_directories := list_run_directories(directory, job)):
        finished = [path.name for path in (directory / "jobs").glob("*/") if list_run_directories(directory, path.name)]
        raise NotFoundError(f"no job {job[:200]!r} has a result; {format_choices(job, finished)}")
    return run_directories[-1]


def open_latest_run[Opened](directory: Path, job: str, opener: Callable[[Path], Opened]) -> Opened:
    """Return `opener(find_latest_run(directory, job))`, cached until the job has a newer run."""
    with suppress(FileNotFoundError):
        return _open_cached(opener, find_latest_run(directory, job))
    # A newer run has pruned it since it was listed.
    return _open_cached(opener, find_latest_run(directory, job))


@lru_cache(_MODEL_CACHE_SIZE)
def _open_cached(opener: Callable[[Path], Any], run_directory: Path) -> Any:
    return opener(run_directory)


def resolve_result_directory(directory: Path, job_or_path: str) -> Path:
    """Return the newest run of the job `job_or_path` in `directory`, or else that path if it is a directory."""
    return (
        Path(job_or_path)
        if not list_run_directories(directory, job_or_path) and Path(job_or_path).is_dir()
        else find_latest_run(directory, job_or_path)
    )


class RunLog:
    """The newest few hundred runs. `DIR/jobs/.runs.json` stores them with a checksum; `jobs.jsonl` is a copy."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._path = directory, directory / "feed" / "jobs.jsonl"
        self._checked_path = directory / "jobs" / ".runs.json"

    def get_path(self) -> Path:
        """Return the path of the `jobs` feed."""
        return self._path

    def read_runs(self) -> list[JobRun]:
        """Return the runs, oldest first. Raises `DamagedFileError` if their checksum does not match."""
        runs = read_checked_json(self._checked_path, list[JobRun])
        return self._parse_feed() if runs is None else runs

    def find_damage(self) -> str | None:
        """Return a message if the checksummed runs are damaged or the feed differs from them."""
        try:
            if (runs := read_checked_json(self._checked_path, list[JobRun])) is None:
                return None
        except DamagedFileError as error:
            return str(error)
        if not self._path.exists():
            return f"{self._path} is missing" if runs else None
        is_intact = self._path.read_bytes() == _encode_lines(runs)
        return None if is_intact else f"{self._path} is damaged: it differs from {self._checked_path}"

    def open(self, transform: Callable[[JobRun], JobRun] = lambda run: run) -> None:
        """Prepare for writing: repair the feed, `transform` each run, and drop old runs except each job's last."""
        read_or_quarantine(self._directory, self._checked_path)
        runs = self.read_runs()
        if self._path.exists() and self._path.read_bytes() != _encode_lines(runs):
            copy = quarantine_file(self._directory, self._path, copy=True)
            log.warning("%s is damaged. Repairing the feed; the damaged file is %s.", self._path, copy)
        elif runs and not self._path.exists():
            log.warning("%s is missing. Repairing the feed.", self._path)
        retained = {run.run for run in [*runs[-_MAX_RUN_RECORDS:], *{run.job: run for run in runs}.values()]}
        runs = [transform(run) for run in runs if run.run in retained]
        # Staged under `jobs/`, because `FileSink` uses the temporary file of the feed directory.
        staged_path = self._checked_path.with_name(".feed")
        for directory in self._path.parent, staged_path.parent:
            make_private_directory(directory)
        with replace_atomically(staged_path, get_permissions(self._path)) as file:
            file.write(_encode_lines(runs))
        write_checked_json(self._checked_path, runs)
        staged_path.replace(self._path)

    def append_run(self, run: JobRun) -> None:
        """Append `run` durably. Call `open` first."""
        write_checked_json(self._checked_path, [*self.read_runs(), run])
        with open_private_file(self._path, "ab") as file:
            file.write(_encode_lines([run]))
            sync_file(file)
        if run.run % _MAX_RUN_RECORDS == 0:
            self.open()

    def _parse_feed(self) -> list[JobRun]:
        runs = []
        for line in self._path.read_bytes().split(b"\n")[:-1] if self._path.exists() else ():
            try:
                runs.append(msgspec.json.decode(line, type=JobRun))
            except msgspec.MsgspecError, UnicodeDecodeError:
                log.warning("%s has a damaged line, which is skipped: %r", self._path, line[:60])
        return runs


def _encode_lines(runs: list[JobRun]) -> bytes:
    return msgspec.json.Encoder().encode_lines(runs)
