"""Encodes the feeds' records as JSON, one column at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from ...state.containers.strings import STRING, Strings, as_numpy, as_strings, concatenate_strings, pc, to_bytes
from ...stream import Window

KEYED_FEEDS = "classes", "similar"
FEEDS = *KEYED_FEEDS, "rejected", "windows"
RECORD_CHUNK_SIZE = 1 << 12


class KeyedRecords(NamedTuple):
    """A chunk of the records of a keyed feed. A record is its body followed by `format_record_suffix(window)`."""

    keys: Strings
    """The node for `classes`, the JSON `[path, node]` for `similar`."""
    bodies: Strings
    deleted: Any

    def to_key_value_pairs(self, window: int) -> Iterator[tuple[bytes, bytes | None]]:
        """Return each key with its record of `window`, or with `None` as the tombstone of a deleted key."""
        keys, values = (
            column.cast(pa.large_binary()).to_numpy(zero_copy_only=False)
            for column in (self.keys, concatenate_strings(self.bodies, format_record_suffix(window)))
        )
        values[as_numpy(self.deleted)] = None
        return zip(keys, values, strict=True)

    def to_lines(self, window: int, prefix: str = "", suffix: str = "\n") -> memoryview:
        """Return the concatenated records of `window`, each between `prefix` and `suffix`."""
        return to_bytes(concatenate_strings(prefix, self.bodies, format_record_suffix(window) + suffix))[1].data


def format_record_suffix(window: int) -> str:
    """Return the end of every keyed record of `window`."""
    return f',"window":{window}}}'


def get_record_body(record: bytes) -> bytes:
    """Return the keyed `record` without its window suffix."""
    return record[: record.rindex(b',"window":')]


def encode_keyed_records(feed: str, table: pa.Table) -> Iterator[KeyedRecords]:
    """Yield `table`, which is `Window.classes` or `Window.similar` according to `feed`, in chunks of records."""
    for rows in table.to_batches(RECORD_CHUNK_SIZE):
        if len(rows):
            yield _encode_class_records(rows) if feed == "classes" else _encode_similar_records(rows)


def iter_similar_digests(table: pa.Table) -> Iterator[tuple[str, int]]:
    """Yield the key and `hash(get_record_body(record))` for the record of each row of a `similar` table."""
    for records in encode_keyed_records("similar", table):
        bodies = records.bodies.cast(pa.large_binary()).to_pylist()
        yield from zip(records.keys.to_pylist(), map(hash, bodies), strict=True)


def encode_rejected_records(window: Window) -> list[bytes]:
    """Return the records of the `rejected` feed for `window`."""
    return [msgspec.json.encode(rejection._asdict() | {"window": window.number}) for rejection in window.rejections]


def _encode_class_records(rows: pa.RecordBatch) -> KeyedRecords:
    start = concatenate_strings('{"node":', _quote_strings(rows["node"]))
    top = rows["top"].flatten()
    top_entries = concatenate_strings(_quote_strings(top.field(0)), ":", _format_numbers(top.field(1)))
    body = concatenate_strings(
        *(start, ',"label":', _quote_strings(rows["label"]), ',"confidence":', _format_numbers(rows["confidence"])),
        *(',"top":{', _join_lists(rows["top"], top_entries)),
        *('},"given":', rows["given"].cast(STRING), ',"previous":', _quote_strings(rows["previous"])),
    )
    return KeyedRecords(rows["node"], _substitute_deletions(rows, start, body), rows["deleted"])


def _encode_similar_records(rows: pa.RecordBatch) -> KeyedRecords:
    node, path, peers = _quote_strings(rows["node"]), _quote_strings(rows["path"]), rows["similar"].flatten()
    start, keys = (
        concatenate_strings('{"node":', node, ',"path":', path),
        concatenate_strings("[", path, ",", node, "]"),
    )
    # A record has about ten entries, so their constant text is in separators, which are the cheapest to join.
    peer_nodes, scores = _escape_strings(peers.field(0)), _format_numbers(peers.field(1))
    entries = pc.binary_join_element_wise(peer_nodes, scores, _make_scalar('","score":'))
    peer_lists = _join_lists(rows["similar"], entries, '},{"node":"')
    body = concatenate_strings(start, ',"similar":[{"node":"', peer_lists, "}]")
    return KeyedRecords(keys, _substitute_deletions(rows, start, body), rows["deleted"])


def _substitute_deletions(rows: pa.RecordBatch, start: Strings, body: Strings) -> Strings:
    if not rows["deleted"].true_count:
        return body
    return pc.if_else(rows["deleted"], concatenate_strings(start, ',"deleted":true'), body)


def _make_scalar(constant: str) -> Any:
    return pa.scalar(constant, STRING)


def _join_lists(lists: Any, entries: Strings, separator: str = ",") -> Strings:
    offsets = pc.subtract(lists.offsets, lists.offsets[0])
    return pc.binary_join(pa.LargeListArray.from_arrays(offsets, entries), _make_scalar(separator))


def _format_numbers(numbers: Any) -> Strings:
    """Return the shortest decimals that round-trip as float32. Scores repeat, so each is formatted once."""
    encoded = numbers.dictionary_encode()
    return encoded.dictionary.cast(STRING).take(encoded.indices)


def _quote_strings(strings: Strings) -> Strings:
    return concatenate_strings('"', _escape_strings(strings), '"').fill_null("null")


def _escape_strings(strings: Strings) -> Strings:
    data = to_bytes(strings)[1]
    if data.min(initial=0x20) >= 0x20 and not (data == ord('"')).any() and not (data == ord("\\")).any():
        return strings
    encoded = strings.dictionary_encode()
    escaped = as_strings([msgspec.json.encode(text).decode()[1:-1] for text in encoded.dictionary.to_pylist()])
    return escaped.take(encoded.indices)
