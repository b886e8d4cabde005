"""The token that a worker stores in its directory when none is configured."""

import logging
import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from crc32c import crc32c

from ...state import HinstreamError
from ...state.storage.atomic_files import make_private_directory, open_private_file, sync_file

TOKEN_FILE = "token"
_RANDOM_HEX_DIGITS = 56

log = logging.getLogger(__name__)


def load_or_create_token(directory: Path) -> str:
    """Return the token in `directory`. One that is missing, damaged or accessible to other users is replaced."""
    path = directory / TOKEN_FILE
    try:
        make_private_directory(directory)
        with suppress(FileNotFoundError):
            if (defect := _find_defect(path)) is None:
                return _read_token(path)
            log.warning("%s %s, so it is replaced with a new token.", path, defect)
            path.unlink()
        # Of two workers that start together, only one creates the file.
        with suppress(FileExistsError), open_private_file(path, "xb") as file:
            file.write(f"{_append_checksum(secrets.token_hex(_RANDOM_HEX_DIGITS // 2))}\n".encode())
            sync_file(file)
        return _read_token(path)
    except OSError as error:
        raise HinstreamError(f"cannot use {directory} as the directory: {error.strerror}") from None


def describe_token_defect(directory: Path) -> str | None:
    """Return a message if `directory` has a token that `load_or_create_token` would replace."""
    path = directory / TOKEN_FILE
    return f"{path} {defect}" if path.exists() and (defect := _find_defect(path)) else None


def _find_defect(path: Path) -> str | None:
    status = path.lstat()
    if status.st_uid != os.geteuid():
        return "belongs to another user"
    if status.st_mode & (stat.S_IROTH | stat.S_IWOTH):
        return "was accessible to all users"
    token = _read_token(path)
    return None if token == _append_checksum(token[:_RANDOM_HEX_DIGITS].ljust(_RANDOM_HEX_DIGITS)) else "is damaged"


def _read_token(path: Path) -> str:
    return path.read_text(encoding="ascii", errors="replace").strip()


def _append_checksum(random_part: str) -> str:
    return f"{random_part}{crc32c(random_part.encode()):08x}"
