"""What the JSON readers share: the handling of leading whitespace and of decoding errors."""

import re

import msgspec

from ...state.common.unicode import strip_bom

DECODE_ERRORS = msgspec.MsgspecError, UnicodeDecodeError, RecursionError


def strip_leading_space(text: bytes) -> bytes:
    """Return `text` from its first byte that is neither whitespace nor part of a leading byte order mark."""
    return strip_bom(text).lstrip()


def describe_json_error(error: Exception, offset: int = 0) -> str:
    """Return the cause of msgspec's `error`, with `offset` added to its byte position.

    msgspec exposes both only in its message. A message in any other form is returned unchanged.
    """
    cause = str(error).removeprefix("JSON is malformed: ")
    return re.sub(r"(?<=\(byte )[0-9]+", lambda match: str(int(match[0]) + offset), cause)
