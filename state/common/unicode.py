"""Repairs of text at the points where it enters the program."""

import codecs


def replace_surrogates(text: str) -> str:
    """Return `text` with `?` in place of each lone surrogate, so that it can be encoded as UTF-8.

    >>> replace_surrogates("caf\\udce9")
    'caf?'
    """
    return text.encode(errors="replace").decode()


def strip_bom(data: bytes) -> bytes:
    """Return `data` without a leading UTF-8 byte order mark."""
    return data.removeprefix(codecs.BOM_UTF8)
