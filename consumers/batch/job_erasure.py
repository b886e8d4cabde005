"""Removes erased nodes from the results and the settings of jobs."""

import shutil
import threading
from pathlib import Path
from typing import Any

import msgspec

from ...state.containers.strings import as_strings
from ...state.graph.erasures import ErasedNodeSet
from ...state.storage.atomic_files import read_or_quarantine, write_checked_json
from .job_config import JOB_SETTINGS_FILE
from .migrations import delete_format_1_job_settings, read_format_1_job_settings
from .runs import JobRun, RunLog

JOB_FILES_LOCK = threading.Lock()
"""Prevents the scheduler from storing a result or its settings while they are being scrubbed."""
_REDACTED_ERROR = "the message is withheld because it names an erased node"


def erase_from_jobs(directory: Path, erasures: ErasedNodeSet) -> None:
    """Delete every job result under `directory`, and remove `erasures` from the stored settings and runs."""
    if not (directory / "jobs").is_dir():
        return
    for job_directory in directory.glob("jobs/*/"):
        for result in job_directory.glob("*/"):
            # A running job may write meanwhile. Its scheduler then abandons it, and deletes the rest.
            shutil.rmtree(result, ignore_errors=result.name == ".running")
    path = directory / JOB_SETTINGS_FILE
    if settings := read_or_quarantine(directory, path) or read_format_1_job_settings(directory):
        write_checked_json(path, remove_erased_nodes(settings, erasures))
        delete_format_1_job_settings(directory)
    RunLog(directory).open(lambda run: redact_run(run, erasures))


def remove_erased_nodes(settings: Any, erasures: ErasedNodeSet) -> Any:
    """Return `settings` without the dict entries and list items that are the `type:id` of an erased node."""
    if not isinstance(settings, dict | list | tuple):
        return settings
    is_erased = erasures.contains(as_strings([item if isinstance(item, str) else "" for item in settings]))
    items = [item for item, erased in zip(settings, is_erased, strict=True) if not erased]
    if isinstance(settings, dict):
        return {key: remove_erased_nodes(settings[key], erasures) for key in items}
    return [remove_erased_nodes(item, erasures) for item in items]


def redact_run(run: JobRun, erasures: ErasedNodeSet) -> JobRun:
    """Return `run` without its error message, if that may name an erased node."""
    is_revealing = run.error and erasures.find_mentions([run.error])[0]
    return msgspec.structs.replace(run, error=_REDACTED_ERROR) if is_revealing else run
