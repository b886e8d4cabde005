"""Atomic, private and checksummed file writes, and the quarantine of damaged files."""

import errno
import logging
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, BinaryIO, cast

import msgspec
from crc32c import crc32c

from ..common.errors import DamagedFileError, HinstreamError

FORMAT_VERSION = 2
PRIVATE_DIRECTORY_MODE, PRIVATE_FILE_MODE = 0o700, 0o600
DAMAGED_DIRECTORY = "damaged"
_CHUNK_BYTES = 1 << 20
_CHECKED_PREFIX = b'{"crc32c":"%08x",'
_CHECKED_PREFIX_BYTES = len(_CHECKED_PREFIX % 0)
_READ_ATTEMPTS, _READ_RETRY_SECONDS = 4, 0.01

log = logging.getLogger(__name__)


def check_format_version(path: Path, version: int) -> None:
    """Raise `NewerFormatError` if `version`, the format of `path`, is newer than `FORMAT_VERSION`."""
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} has format version {version}, and this hinstream reads up to {FORMAT_VERSION}; upgrade it"
        )


class NewerFormatError(HinstreamError):
    """A later release wrote this file. The file is not modified."""


@contextmanager
def translate_write_errors(directory: Path) -> Iterator[None]:
    """Within the block, raise `HinstreamError` if the disk of `directory` is full, read-only or failing."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO):
            raise
        advice = "Nothing is lost: free disk space or repair the disk, and restart"
        raise HinstreamError(f"cannot write to {directory}: {error.strerror}. {advice}") from error


def sync_file(file: BinaryIO) -> None:
    """Flush `file` and fsync it."""
    file.flush()
    os.fsync(file.fileno())


def sync_directory(directory: Path) -> None:
    """Fsync `directory`, which makes the creation, renaming and deletion of its files durable."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_private_directory(directory: Path) -> None:
    """Create `directory` and its missing parents with mode 0700. Existing directories keep their modes."""
    try:
        directory.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)
    except FileNotFoundError:
        if directory.parent == directory:
            raise
        make_private_directory(directory.parent)
        directory.mkdir(PRIVATE_DIRECTORY_MODE, exist_ok=True)


def open_private_file(path: Path, mode: str, buffering: int = -1) -> BinaryIO:
    """Open `path` in the binary `mode`. If that creates the file, its permissions are 0600."""
    file = open(path, mode, buffering, opener=lambda name, flags: os.open(name, flags, PRIVATE_FILE_MODE))  # noqa: SIM115
    return cast(BinaryIO, file)


def get_permissions(path: Path) -> int:
    """Return the mode for a file that replaces `path`, which preserves the access of other users."""
    return stat.S_IMODE(path.stat().st_mode) if path.exists() else PRIVATE_FILE_MODE


@contextmanager
def replace_atomically(path: Path, permissions: int = PRIVATE_FILE_MODE) -> Iterator[BinaryIO]:
    """Yield a temporary file with `permissions`, which is synced and renamed to `path` unless the block raises."""
    # One name per directory, so that the next attempt overwrites the file that a crash left.
    temporary_path = path.with_name(".partial")
    try:
        with open_private_file(temporary_path, "wb") as file:
            # Some file systems have fixed permissions.
            with suppress(PermissionError):
                os.fchmod(file.fileno(), permissions)
            yield file
            sync_file(file)
        temporary_path.replace(path)
    except BaseException:
        temporary_path.unlink(missing_ok=True)
        raise
    sync_directory(path.parent)


def compute_checksum(file: BinaryIO, start: int, end: int, initial: int = 0) -> int | None:
    """Continue the CRC-32C `initial` over bytes `start` to `end` of `file`. Return `None` if the file is shorter."""
    while start < end:
        if not (chunk := os.pread(file.fileno(), min(end - start, _CHUNK_BYTES), start)):
            return None
        initial, start = crc32c(chunk, initial), start + len(chunk)
    return initial


def encode_checked_json(value: Any, min_size: int = 0) -> bytes:
    """Encode `value` in a JSON object with its checksum, padded with spaces to `min_size` bytes."""
    body = b'"version":%d,"value":%b}' % (FORMAT_VERSION, msgspec.json.encode(value))
    body = body.ljust(min_size - _CHECKED_PREFIX_BYTES - 1) + b"\n"
    return _CHECKED_PREFIX % crc32c(body) + body


def write_checked_json(path: Path, value: Any) -> None:
    """Write `value` to `path` atomically, with a checksum and mode 0600."""
    with replace_atomically(path) as file:
        file.write(encode_checked_json(value))


def overwrite_checked_json(path: Path, value: Any) -> None:
    """Write `value` to the existing `path` in place, without fsync. A power failure may leave an earlier value."""
    with path.open("r+b") as file:
        file.write(encode_checked_json(value, os.fstat(file.fileno()).st_size))


def read_checked_json(path: Path, value_type: Any = Any) -> Any:
    """Return the value in `path` as `value_type`, or `None` if there is no such file.

    Raises `DamagedFileError` if the checksum does not match.
    """
    for _ in range(_READ_ATTEMPTS):
        try:
            data = path.read_bytes()
        except FileNotFoundError, NotADirectoryError:
            return None
        if data[:_CHECKED_PREFIX_BYTES] == _CHECKED_PREFIX % crc32c(data[_CHECKED_PREFIX_BYTES:]):
            document = msgspec.json.decode(data)
            check_format_version(path, document["version"])
            return msgspec.convert(document["value"], value_type)
        # The read may have overlapped `overwrite_checked_json` in another process.
        time.sleep(_READ_RETRY_SECONDS)
    raise DamagedFileError(f"{path} is damaged: its checksum does not match")


def is_checked_json(path: Path) -> bool:
    """Return whether `path` starts like a file of `write_checked_json`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(_CHECKED_PREFIX_BYTES).startswith(_CHECKED_PREFIX.partition(b"%")[0])


def read_or_quarantine(directory: Path, path: Path, value_type: Any = Any) -> Any:
    """Call `read_checked_json` for a recomputable value. If `path` is damaged, quarantine it and return `None`."""
    try:
        return read_checked_json(path, value_type)
    except DamagedFileError as error:
        log.warning("%s; moved it to %s.", error, quarantine_file(directory, path))
        return None


def quarantine_file(directory: Path, path: Path, copy: bool = False) -> Path:
    """Move or `copy` the damaged `path` to a new subdirectory of `directory/damaged`, and return its new path."""
    make_private_directory(root := directory / DAMAGED_DIRECTORY)
    target = make_timestamped_directory(root) / path.relative_to(directory)
    make_private_directory(target.parent)
    if copy:
        with path.open("rb") as source, replace_atomically(target) as file:
            shutil.copyfileobj(source, file)
    else:
        path.rename(target)
    for parent in target.relative_to(directory).parents:
        sync_directory(directory / parent)
    return target


def make_timestamped_directory(parent: Path) -> Path:
    """Create a private subdirectory of `parent` with a unique name that starts with the UTC time."""
    return parent / Path(mkdtemp(prefix=time.strftime("%Y%m%dT%H%M%SZ-", time.gmtime()), dir=parent)).name
