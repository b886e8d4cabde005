"""Reading the input log entries of format 1."""

from crc32c import crc32c


def is_valid_format_1_entry(version: int, body: memoryview, checksum: int) -> bool:
    """Return whether `version` is 1 and `checksum` matches. Unlike that of format 2, it covers only `body`."""
    return version == 1 and len(body) > 0 and crc32c(body) == checksum
