"""Runs a worker's jobs when they are due, one at a time, on a background thread."""

import logging
import math
import shutil
import threading
import time
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from ...state import HinstreamError
from ...state.graph.erasures import ErasedNodeSet
from ...state.storage.atomic_files import make_private_directory, sync_directory, sync_file
from ...state.time.duration import SECOND
from ...state.time.timestamps import format_time, parse_time
from ..batch.folder import METRICS_FILE
from ..batch.job_config import Job, read_jobs, save_jobs
from ..batch.job_erasure import JOB_FILES_LOCK, redact_run, remove_erased_nodes
from ..batch.manifest import delete_result, quarantine_if_damaged, read_manifest
from ..batch.runs import JobRun, RunLog, get_job_directory, list_run_directories
from ..pipeline.worker_api import WorkerApi
from .runner import RunStatus, run_in_subprocess

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 10.0

log = logging.getLogger(__name__)


@dataclass
class JobState:
    """A job and its latest runs."""

    job: Job
    last_run: JobRun | None = None
    last_successful_run: JobRun | None = None
    is_stale: bool = False
    """The job must run again: its result is gone, or its run under a previous worker failed or had other settings."""
    progress: float | None = None
    """The completed fraction while the job runs."""

    def is_due(self, window: int, now: float) -> bool:
        """Return whether to run at `window` and the Unix time `now`. An unchanged network is not mined again."""
        if self.last_run is None or self.is_stale:
            return window > 0
        if self.job.every_windows:
            return not 0 <= window - self.last_run.window < self.job.every_windows
        elapsed_seconds = now - parse_time(self.last_run.started) / SECOND
        return window != self.last_run.window and not 0 <= elapsed_seconds < (self.job.every_seconds or math.inf)


class Scheduler:
    """Schedules `jobs` on `worker`, and calls `publish_runs` after each run. Any thread may read `states`."""

    def __init__(
        self, worker: WorkerApi, jobs: list[Job], publish_runs: Callable[[RunLog], None] = lambda runs: None
    ) -> None:
        self.states = {job.name: JobState(job) for job in jobs}
        self.run_log = RunLog(worker.directory)
        self.listeners: list[Callable[[JobRun], None]] = []
        self._worker, self._publish_runs = worker, publish_runs
        self._last_run_number, self._publish_at = 0, 0.0
        self._erasure_count = 0
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(target=self._run_loop, name="jobs", daemon=True)

    def start(self) -> None:
        """Start the thread. Call it once the worker has locked its directory."""
        self._thread.start()

    def stop(self) -> None:
        """Stop the thread. A run in progress is aborted, and repeated after the next start."""
        self._stop_requested.set()
        if self._thread.is_alive():
            self._thread.join()

    def _run_loop(self) -> None:
        is_restored = False
        while not self._stop_requested.wait(_POLL_SECONDS):
            try:
                if not is_restored:
                    with JOB_FILES_LOCK:
                        self._remove_erased_seeds()
                        save_jobs(self._worker.directory, [state.job for state in self.states.values()])
                        if not self.states:
                            return
                        self._restore_states()
                    is_restored = True
                self._apply_erasures()
                self._publish_pending_runs()
                if state := self._select_due_job():
                    self._run_job(state)
            except Exception as error:
                log.warning("jobs: %s", error, exc_info=not isinstance(error, HinstreamError | OSError))
                is_restored = False
                self._stop_requested.wait(_RETRY_SECONDS)

    def _restore_states(self) -> None:
        self.run_log.open()
        runs = self.run_log.read_runs()
        self._last_run_number = max((run.run for run in runs), default=0)
        for name, state in self.states.items():
            job_runs, run_directories = (
                [run for run in runs if run.job == name],
                list_run_directories(self._worker.directory, name),
            )
            self._last_run_number = max(
                [self._last_run_number, *(int(run_directory.name) for run_directory in run_directories)]
            )
            state.last_run = job_runs[-1] if job_runs else None
            state.last_successful_run = next((run for run in reversed(job_runs) if run.outcome == "done"), None)
            settings = msgspec.json.decode(msgspec.json.encode(state.job.algorithm))
            damaged = [path for path in run_directories if quarantine_if_damaged(self._worker.directory, path)]
            state.is_stale = (
                state.last_run is not state.last_successful_run or self._find_previous_result(state.job)[1] != settings
            )
            state.is_stale |= bool(damaged) and damaged[-1] == run_directories[-1]

    def _get_erasures(self) -> ErasedNodeSet:
        assert self._worker.view is not None
        return self._worker.view.network.erasures

    def _remove_erased_seeds(self) -> None:
        erasures = self._get_erasures()
        if len(erasures) != self._erasure_count:
            self._erasure_count = len(erasures)
            for state in self.states.values():
                (state.job,) = read_jobs(
                    self._worker.directory, [remove_erased_nodes(state.job.raw_settings, erasures)]
                )
                state.last_run = state.last_run and redact_run(state.last_run, erasures)

    def _apply_erasures(self) -> None:
        """Mark each job as stale whose results an erasure has deleted."""
        self._remove_erased_seeds()
        for name, state in self.states.items() if self._erasure_count else ():
            if state.last_successful_run and not list_run_directories(self._worker.directory, name):
                state.last_successful_run, state.is_stale = None, True

    def _is_run_obsolete(self) -> bool:
        return self._stop_requested.is_set() or len(self._get_erasures()) != self._erasure_count

    def _publish_pending_runs(self) -> None:
        if time.monotonic() >= self._publish_at:
            try:
                self._publish_runs(self.run_log)
                self._publish_at = math.inf
            except HinstreamError as error:
                log.warning("cannot publish finished jobs yet: %s", error)
                self._publish_at = time.monotonic() + _RETRY_SECONDS

    def _select_due_job(self) -> JobState | None:
        view = self._worker.view
        if view is None or self._worker.not_ready_reason or not self._worker.is_publishing:
            return None
        due = [state for state in self.states.values() if state.is_due(view.window, time.time())]
        return min(due, key=lambda state: state.last_run.run if state.last_run else 0, default=None)

    def _find_previous_result(self, job: Job) -> tuple[Path | None, Any]:
        """Return the directory and the settings of the last result, if the same algorithm produced it."""
        try:
            run_directory = list_run_directories(self._worker.directory, job.name)[-1]
            manifest = read_manifest(run_directory)
        except IndexError, HinstreamError:
            return None, None
        return (run_directory, manifest["settings"]) if manifest["algorithm"] == job.algorithm.name else (None, None)

    def _wait_for_checkpoint(self) -> int | None:
        """Return the window of a checkpoint of the current view, or `None` if the worker stops or is not ready."""
        view, pipeline = self._worker.view, self._worker.pipeline
        assert view is not None and pipeline is not None
        checkpoint = pipeline.checkpointer.request_checkpoint(view.window)
        while not wait([checkpoint], _POLL_SECONDS).done:
            if self._stop_requested.is_set() or self._worker.not_ready_reason:
                return None
        return checkpoint.result()

    def _run_job(self, state: JobState) -> None:
        job, directory, started = state.job, self._worker.directory, time.time()
        if (window := self._wait_for_checkpoint()) is None:
            return
        staging_directory = get_job_directory(directory, job.name) / ".running"
        try:
            shutil.rmtree(staging_directory, ignore_errors=True)
            make_private_directory(staging_directory)
            state.progress = 0.0
            on_progress, previous = partial(setattr, state, "progress"), self._find_previous_result(job)[0]
            status = run_in_subprocess(job, directory, staging_directory, previous, self._is_run_obsolete, on_progress)
            with JOB_FILES_LOCK:
                status = None if len(self._get_erasures()) != self._erasure_count else status
                result_fields = (
                    self._store_result(job, staging_directory) if status and status.outcome == "done" else {}
                )
        except OSError as error:
            status, result_fields = RunStatus("failed", str(error), 0), {}
        finally:
            state.progress = None
            shutil.rmtree(staging_directory, ignore_errors=True)
        if status is not None:
            fields = {
                "window": window,
                "started": format_time(int(started * SECOND)),
                **status._asdict(),
                **result_fields,
            }
            seconds = round(time.time() - started, 3)
            self._record_run(
                state, JobRun(job.name, self._last_run_number + 1, job.algorithm.name, seconds=seconds, **fields)
            )

    def _store_result(self, job: Job, staging_directory: Path) -> dict[str, Any]:
        """Rename the result into its final directory, delete the oldest ones, and return its `JobRun` fields."""
        manifest, run_directory = (
            read_manifest(staging_directory),
            staging_directory.with_name(f"{self._last_run_number + 1:09d}"),
        )
        for path in staging_directory.iterdir():
            with path.open("rb") as file:
                sync_file(file)
        staging_directory.rename(run_directory)
        sync_directory(run_directory.parent)
        for obsolete in list_run_directories(self._worker.directory, job.name)[: -job.keep]:
            delete_result(self._worker.directory, obsolete)
        metrics = msgspec.json.decode((run_directory / METRICS_FILE).read_bytes())
        return {
            "window": manifest["snapshot"]["window"],
            "folder": str(run_directory.relative_to(self._worker.directory)),
            "tables": manifest["tables"],
            "metrics": {name: value for name, value in metrics.items() if type(value) in (int, float)},
        }

    def _record_run(self, state: JobState, run: JobRun) -> None:
        self._last_run_number, self._publish_at = run.run, 0.0
        with JOB_FILES_LOCK:
            self.run_log.append_run(run := redact_run(run, self._get_erasures()))
        for listener in self.listeners:
            listener(run)
        state.last_run, state.is_stale = run, False
        if run.outcome == "done":
            state.last_successful_run = run
            log.info("The job %s mined window %d in %.1f s.", run.job, run.window, run.seconds)
        else:
            log.warning("The job %s failed on window %d: %s", run.job, run.window, run.error)
