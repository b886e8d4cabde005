"""Removes erased nodes from the files of a directory."""

import logging
import mmap
import re
import shutil
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from ...state import HinstreamError, Network
from ...state.containers.vocabulary import Vocabulary
from ...state.storage.atomic_files import DAMAGED_DIRECTORY, open_private_file, sync_directory
from ...stream import Engine
from ...stream.log.input_log import InputLog
from ...stream.model.checkpoints import CheckpointStore
from ...stream.model.engine_state import EngineState
from ...stream.sources.input_log import get_log_position
from ..batch.job_erasure import JOB_FILES_LOCK, erase_from_jobs
from ..feeds.encoding import KEYED_FEEDS
from ..feeds.file_sink import FileSink
from ..feeds.sink import Sink

# Flag files, which survive a crash between a checkpoint and the removal of the files that it makes obsolete.
_ARCHIVES_PENDING_FILE, _LOG_PENDING_FILE = ".erase-archives", ".erase-log"
_TIMESTAMPED_GLOB = "????????T??????Z-*"
_NODE_KEY_PATTERN = re.compile(rb'"node":("(?:[^"\\]|\\.)*")')

log = logging.getLogger(__name__)


def make_erase_events(node_keys: Iterable[str]) -> list[dict[str, Any]]:
    """Return an erase event for each `type:id` in `node_keys`."""
    return [{"kind": "node", "op": "erase", "node": key} for key in node_keys]


def is_scrub_pending(directory: Path) -> bool:
    """Return whether `directory` still contains files that an erasure has made obsolete."""
    return (directory / _LOG_PENDING_FILE).exists()


class ErasureScrubber:
    """Runs before and after each checkpoint. `erase_in_directory` erases nodes from an archived network."""

    def __init__(
        self,
        directory: Path,
        engine: Engine,
        sinks: Iterable[Sink],
        erase_in_directory: Callable[[Path, list[str]], None],
    ) -> None:
        self._directory, self._engine, self._erase_in_directory = directory, engine, erase_in_directory
        self._file_sink = next((sink for sink in sinks if isinstance(sink, FileSink)), None)
        self._dropped_count = engine.view.state.totals["erased"]

    def prepare_checkpoint(self) -> None:
        """Run the steps that need the erased ids, which a replay cannot recover after the next checkpoint.

        Call it on the engine's thread, when every window is committed.
        """
        state, node_keys = self._engine.view.state, self._engine.erased_nodes
        if node_keys or state.totals["erased"] != self._dropped_count:
            for name in (_LOG_PENDING_FILE, _ARCHIVES_PENDING_FILE) if node_keys else (_LOG_PENDING_FILE,):
                open_private_file(self._directory / name, "wb").close()
            sync_directory(self._directory)
            self._dropped_count = state.totals["erased"]
        if node_keys:
            self._scrub_feeds(set(node_keys), state.network)
            with JOB_FILES_LOCK:
                erase_from_jobs(self._directory, state.network.erasures)
            self._scrub_archived_files(node_keys)
            self._engine.clear_erased_nodes()

    def finish_checkpoint(
        self, checkpoints: CheckpointStore, path: Path, state: EngineState, input_log: InputLog
    ) -> None:
        """Remove the older `checkpoints` and `input_log` entries that name an erased node, once `path` has `state`."""
        if not is_scrub_pending(self._directory):
            return
        if (self._directory / _ARCHIVES_PENDING_FILE).exists():
            checkpoints.delete_older_than(path)
        else:
            # The older checkpoint would need the log entries that are about to be discarded.
            checkpoints.save_checkpoint(state)
        input_log.discard_before(get_log_position(state.positions))
        for name in _ARCHIVES_PENDING_FILE, _LOG_PENDING_FILE:
            (self._directory / name).unlink(missing_ok=True)

    def _scrub_feeds(self, node_keys: set[str], network: Network) -> None:
        def scrub_line(feed: str, line: bytes) -> bytes:
            if feed == "rejected":
                record = msgspec.json.decode(line)
                return b"" if record["raw"] and network.erasures.find_mentions([record["raw"]])[0] else line
            if not node_keys.isdisjoint(map(msgspec.json.decode, _NODE_KEY_PATTERN.findall(line))):
                return b""
            return _remove_unused_classes(line, network.labels.classes) if feed == "classes" else line

        def scrub_files(sink: FileSink) -> None:
            # Compact first: once the records between them are removed, two records of a key could be duplicates.
            for feed in KEYED_FEEDS:
                sink.compact_feed(feed)
            sink.rewrite_records(scrub_line)

        if self._file_sink is not None:
            scrub_files(self._file_sink)
        elif (sink := FileSink(self._directory)).get_path("windows").exists():
            with closing(sink):
                sink.open(None)
                scrub_files(sink)

    def _scrub_archived_files(self, node_keys: list[str]) -> None:
        """Erase from each archived network that opens, and delete any other file that contains one of the ids."""
        ids = {key.partition(":")[2] for key in node_keys}
        encodings = {*map(str.encode, ids), *(msgspec.json.encode(node_id)[1:-1] for node_id in ids)}
        pattern = re.compile(b"|".join(map(re.escape, encodings)))
        unreadable = list(self._directory.glob("*/.partial"))
        for replaced in self._directory.glob(f"replaced/{_TIMESTAMPED_GLOB}/"):
            try:
                if any(_file_matches(path, pattern) for path in replaced.rglob("*")):
                    self._erase_in_directory(replaced, node_keys)
            except HinstreamError as error:
                log.warning("Cannot erase from %s: %s", replaced, error)
                unreadable += replaced.rglob("*")
        for path in [*unreadable, *self._directory.glob(f"{DAMAGED_DIRECTORY}/{_TIMESTAMPED_GLOB}/**/*")]:
            if _file_matches(path, pattern):
                path.unlink()
                log.warning("Deleted %s, which is damaged and contained an erased id.", path)
        # The compressed tables of job results cannot be searched.
        for path in self._directory.glob(f"{DAMAGED_DIRECTORY}/{_TIMESTAMPED_GLOB}/jobs/*/"):
            shutil.rmtree(path)


def _remove_unused_classes(line: bytes, classes: Vocabulary) -> bytes:
    """Remove the names of classes that only an erased node had from the predictions on `line`."""
    record = msgspec.json.decode(line)
    names = {record.get("previous"), *record.get("top", ())} - {None}
    if not (unused := {name for name in names if classes.find(name) < 0}):
        return line
    record["previous"] = None if record["previous"] in unused else record["previous"]
    record["top"] = {name: probability for name, probability in record["top"].items() if name not in unused}
    return msgspec.json.encode(record) + b"\n"


def _file_matches(path: Path, pattern: re.Pattern[bytes]) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return pattern.search(data) is not None
