"""Errors that are reported to users as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

_MAX_LISTED_NAMES = 20


class HinstreamError(Exception):
    """The base of all expected errors. The message names the location and the cause."""


class UsageError(HinstreamError, ValueError):
    """A setting, a meta-path or an argument is invalid."""


class NotFoundError(HinstreamError, LookupError):
    """The network contains no such node, type or relation."""


class DamagedFileError(HinstreamError):
    """A stored file does not match its checksum or its format."""


def format_choices(unknown_name: str, valid_names: Iterable[str]) -> str:
    """Return the end of an error message: the closest match for `unknown_name`, and a list of `valid_names`."""
    names = sorted(filter(None, valid_names))
    closest = get_close_matches(unknown_name, names, n=1)
    listed = ", ".join(names[:_MAX_LISTED_NAMES]) + (", …" if len(names) > _MAX_LISTED_NAMES else "")
    if closest:
        return f"did you mean {closest[0]!r}? There are: {listed}"
    return f"there are: {listed}" if names else "there are none yet"
