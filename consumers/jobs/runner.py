"""Runs a job in a low-priority subprocess, so that it can neither starve nor crash the worker."""

import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from ...state import HinstreamError
from ...state.compute.memory import MemoryLimitError, set_memory_limit
from ...state.storage.atomic_files import open_private_file
from ..batch.job_config import Job
from ..batch.runs import JobOutcome

_POLL_SECONDS = 0.05
# Gives about a tenth of a core that the stream also uses. With less, a long backlog would starve the job.
_NICENESS = 10
_MAX_ERROR_LENGTH = 2000
_REQUEST_FILE = ".request"


class RunStatus(NamedTuple):
    """How a run ended, and its peak resident memory."""

    outcome: JobOutcome
    error: str | None
    peak_bytes: int


class _RunRequest(msgspec.Struct):
    algorithm: str
    settings: dict
    directory: str
    output_directory: str
    previous_directory: str | None
    scheduler: str | None
    memory_limit_bytes: int


class _StatusMessage(msgspec.Struct):
    progress: float = 0.0
    result: tuple[JobOutcome, str | None] | None = None


def run_in_subprocess(
    job: Job,
    directory: Path,
    output_directory: Path,
    previous_directory: Path | None,
    should_stop: Callable[[], bool],
    on_progress: Callable[[float], None],
) -> RunStatus | None:
    """Mine the newest snapshot of `directory` into `output_directory`, within the limits of `job`.

    `previous_directory` is the result to continue from, and `on_progress` receives the completed fraction. Returns
    `None` if `should_stop` returns true first.
    """
    parent_pipe, child_pipe = Pipe()
    directories = str(directory), str(output_directory), previous_directory and str(previous_directory)
    request = _RunRequest(
        job.algorithm.name, msgspec.to_builtins(job.algorithm), *directories, job.scheduler, job.memory_limit_bytes
    )
    # The request may exceed the pipe's buffer, and a blocked write would not be subject to the time limit.
    with open_private_file(output_directory / _REQUEST_FILE, "wb") as file:
        file.write(msgspec.json.encode(request))
    command = [sys.executable, "-P", "-m", __name__, str(child_pipe.fileno()), str(output_directory / _REQUEST_FILE)]
    with parent_pipe:
        with child_pipe:
            # A new process group does not receive Ctrl-C. A new session would be an autogroup, which defeats niceness.
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[child_pipe.fileno()], process_group=0)
        try:
            _lower_priority(child.pid)
            return _monitor_process(job, child, parent_pipe, should_stop, on_progress)
        finally:
            child.kill()
            child.wait()


def _lower_priority(pid: int) -> None:
    """Lower the CPU priority of `pid`, and on Linux make it the OOM killer's first choice."""
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, min(os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS, 19))
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("1000")


def _monitor_process(
    job: Job,
    child: subprocess.Popen[bytes],
    pipe: Connection,
    should_stop: Callable[[], bool],
    on_progress: Callable[[float], None],
) -> RunStatus | None:
    process, peak_bytes, deadline = psutil.Process(child.pid), 0, time.monotonic() + job.time_limit_seconds
    while not should_stop():
        with suppress(psutil.Error):
            memory = process.memory_info()
            # The mapped snapshot is page cache, which the kernel can reclaim.
            peak_bytes = max(peak_bytes, memory.rss - getattr(memory, "shared", 0))
        if peak_bytes > job.memory_limit_bytes:
            return RunStatus(
                "out of memory", f"it exceeded its memory_limit of {job.memory_limit_bytes >> 20:,} MB", peak_bytes
            )
        if time.monotonic() > deadline:
            return RunStatus("out of time", f"it exceeded its time_limit of {job.time_limit_seconds:g} s", peak_bytes)
        try:
            if pipe.poll(_POLL_SECONDS):
                message = msgspec.json.decode(pipe.recv_bytes(), type=_StatusMessage)
                if message.result:
                    return RunStatus(*message.result, peak_bytes)
                on_progress(message.progress)
        except EOFError, OSError:
            exit_status = child.wait()
            cause = (
                f"was killed by signal {-exit_status} ({signal.strsignal(-exit_status)})"
                if exit_status < 0
                else f"exited with {exit_status}"
            )
            return RunStatus("failed", f"its process {cause}", peak_bytes)
    return None


def _run_request(pipe: Connection, request: _RunRequest) -> None:
    from ...mining.algorithms import get_algorithm
    from ...state.snapshot import Snapshot
    from ..batch.folder import mine, read_result
    from ..batch.settings import configure_algorithm

    previous, reported_at = None, 0.0
    if request.previous_directory:
        try:
            previous = read_result(request.previous_directory)
        except (HinstreamError, OSError) as error:
            print(f"{error}; running without the previous result", file=sys.stderr)

    def report_progress(fraction: float, description: str) -> None:
        nonlocal reported_at
        if time.monotonic() > reported_at + 10 * _POLL_SECONDS:
            reported_at = time.monotonic()
            pipe.send_bytes(msgspec.json.encode(_StatusMessage(float(fraction))))

    algorithm = configure_algorithm(get_algorithm(request.algorithm), request.settings)
    snapshot = Snapshot.open(request.directory)
    mine(
        algorithm,
        snapshot,
        request.output_directory,
        previous=previous,
        progress=report_progress,
        scheduler=request.scheduler,
    )


def _main(descriptor: str, request_path: str) -> None:
    pipe = Connection(int(descriptor))

    def exit_with_parent() -> None:
        pipe.poll(None)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    result: tuple[JobOutcome, str | None] = "done", None
    try:
        request = msgspec.json.decode(Path(request_path).read_bytes(), type=_RunRequest)
        Path(request_path).unlink()
        set_memory_limit(request.memory_limit_bytes)
        _run_request(pipe, request)
    except MemoryLimitError as error:
        result = "out of memory", f"{error}; raise the job's memory_limit"
    except MemoryError:
        result = "out of memory", "a memory allocation failed"
    except (HinstreamError, OSError) as error:
        result = "failed", str(error)[:_MAX_ERROR_LENGTH]
    except Exception as error:
        traceback.print_exc()
        result = "failed", repr(error)[:_MAX_ERROR_LENGTH]
    pipe.send_bytes(msgspec.json.encode(_StatusMessage(1.0, result)))


if __name__ == "__main__":
    _main(*sys.argv[1:])
