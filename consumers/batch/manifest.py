"""Reads and writes a result's manifest, which has the checksums of the result's files and of itself."""

import logging
import shutil
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
from crc32c import crc32c

from ...state import HinstreamError
from ...state.common.errors import DamagedFileError
from ...state.storage.atomic_files import compute_checksum, quarantine_file
from .migrations import is_format_1_manifest

MANIFEST_FILE = "manifest.json"
# The manifest's own checksum is its first field, and covers the bytes after it.
_PREFIX = b'{\n  "crc32c": "%08x",'
_PREFIX_BYTES = len(_PREFIX % 0)

log = logging.getLogger(__name__)


def encode_json(value: Any) -> bytes:
    """Return `value` as indented JSON, with numpy values converted to built-in types."""
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=lambda array: array.tolist())) + b"\n"


def write_manifest(result_directory: Path, manifest: dict[str, Any]) -> None:
    """Add the `files` of `result_directory` and their `checksums` to `manifest`, and write it there."""
    checksums = {path.name: _compute_file_checksum(path) for path in sorted(result_directory.iterdir())}
    manifest |= {"files": [*checksums, MANIFEST_FILE], "checksums": checksums}
    body = encode_json(manifest).removeprefix(b"{")
    (result_directory / MANIFEST_FILE).write_bytes(_PREFIX % crc32c(body) + body)


def read_manifest(result_directory: str | PathLike[str]) -> dict[str, Any]:
    """Return the manifest in `result_directory`. Raises `HinstreamError` if it is missing, foreign or damaged."""
    path = Path(result_directory) / MANIFEST_FILE
    try:
        data = path.read_bytes()
        manifest = msgspec.json.decode(data, type=dict)
    except FileNotFoundError, NotADirectoryError:
        raise HinstreamError(f"{result_directory} contains no result of `hinstream mine`: {path} is missing") from None
    except ValueError:
        raise DamagedFileError(f"{path} is damaged, or is not from `hinstream mine`") from None
    if not is_format_1_manifest(manifest) and data[:_PREFIX_BYTES] != _PREFIX % crc32c(data[_PREFIX_BYTES:]):
        raise DamagedFileError(f"{path} is damaged: its checksum does not match")
    if not {"algorithm", "tables", "files"} <= manifest.keys():
        raise HinstreamError(
            f"{result_directory} contains no result of `hinstream mine`: {path} belongs to another program"
        )
    return manifest


def check_result_file(result_directory: Path, file_name: str) -> None:
    """Raise `DamagedFileError` if `file_name` is missing from `result_directory` or does not match its checksum."""
    manifest, path = read_manifest(result_directory), result_directory / file_name
    if not path.is_file():
        raise DamagedFileError(f"{path} is missing")
    expected = manifest.get("checksums", {}).get(file_name)
    if expected is not None and _compute_file_checksum(path) != expected:
        raise DamagedFileError(f"{path} is damaged: its checksum does not match")


def find_result_damage(result_directory: Path) -> list[str]:
    """Return a message for each missing or damaged file of `result_directory`."""
    try:
        file_names = read_manifest(result_directory)["files"]
    except HinstreamError as error:
        return [str(error)]
    messages = []
    for file_name in file_names:
        try:
            check_result_file(result_directory, file_name)
        except HinstreamError as error:
            messages.append(str(error))
    return messages


def quarantine_if_damaged(directory: Path, result_directory: Path) -> bool:
    """Move `result_directory` under `directory/damaged` if any of its files is damaged, and return whether it was."""
    if messages := find_result_damage(result_directory):
        log.warning("%s; moved the result to %s.", messages[0], quarantine_file(directory, result_directory))
    return bool(messages)


def delete_result(directory: Path, result_directory: Path) -> None:
    """Delete `result_directory`, or quarantine it under `directory` if it is damaged."""
    if not quarantine_if_damaged(directory, result_directory):
        # After a crash, a partly deleted result must not look like a damaged one.
        shutil.rmtree(obsolete := result_directory.with_name(".obsolete"), ignore_errors=True)
        shutil.rmtree(result_directory.rename(obsolete))


def _compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return f"{compute_checksum(file, 0, path.stat().st_size) or 0:08x}"
