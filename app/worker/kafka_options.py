"""A worker's Kafka options, and the service name that a directory stores."""

from dataclasses import dataclass
from pathlib import Path

from ...state import UsageError
from ...state.storage.atomic_files import read_checked_json, read_or_quarantine, write_checked_json
from ...state.time.timestamps import parse_time
from ...stream.kafka.config import EARLIEST, LATEST, KafkaCluster

SERVICE_NAME_FILE = "kafka-name.json"
_FORMAT_1_NAME_FILE = "kafka-name"


@dataclass(frozen=True)
class KafkaOptions:
    """The values of `--kafka`, `--name`, `--start-from` and `--accept-gap`."""

    cluster: KafkaCluster
    start_from: int | None = None
    """Where a topic is first read: `EARLIEST`, `LATEST`, or a time in milliseconds. `None` requires offset 0."""
    accept_gap: bool = False

    @classmethod
    def from_arguments(
        cls, directory: Path, address: str | None, name: str | None, start_from: str | None, accept_gap: bool
    ) -> KafkaOptions | None:
        """Parse the options, or return `None` without `address`. `name` defaults to that stored in `directory`."""
        if address is None:
            if start_from or accept_gap:
                raise UsageError("--start-from and --accept-gap need --kafka HOST:PORT")
            return None
        start = _parse_start_from(start_from) if start_from else None
        return cls(KafkaCluster.from_address(address, name or read_service_name(directory)), start, accept_gap)


def read_service_name(directory: Path) -> str | None:
    """Return the service name that `directory` publishes under, or `None`."""
    return read_checked_json(directory / SERVICE_NAME_FILE, str) or _read_format_1_name(directory)


def save_service_name(directory: Path, cluster: KafkaCluster) -> None:
    """Store `cluster.name` in `directory`, as the default of `--name`."""
    path = directory / SERVICE_NAME_FILE
    if read_or_quarantine(directory, path, str) != cluster.name:
        write_checked_json(path, cluster.name)
    (directory / _FORMAT_1_NAME_FILE).unlink(missing_ok=True)


def _read_format_1_name(directory: Path) -> str | None:
    path = directory / _FORMAT_1_NAME_FILE
    return path.read_text(encoding="utf-8", errors="replace").strip() if path.is_file() else None


def _parse_start_from(text: str) -> int:
    special_timestamp = {"earliest": EARLIEST, "latest": LATEST}.get(text.lower())
    try:
        return special_timestamp or max(parse_time(text) // 1000, 0)
    except ValueError as error:
        raise UsageError(f"--start-from must be earliest, latest or a time: {error}") from None
