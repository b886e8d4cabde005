"""The description of JSON errors, and byte order marks at the start of a file or a line."""

import msgspec
import pytest

from hinstream.state import HinstreamError
from hinstream.stream.formats.documents import convert_to_json_lines
from hinstream.stream.formats.json_text import describe_json_error
from support.events import make_node
from support.readers import read_files


@pytest.mark.parametrize(
    ("text", "offset", "expected"),
    [
        (b'{"a":x}', 0, "invalid character (byte 5)"),
        (b'{"a":x}', 1000, "invalid character (byte 1005)"),
        (b'{"a":', 1000, "Input data was truncated"),
    ],
)
def test_error_description_has_cause_and_absolute_offset(text, offset, expected):
    with pytest.raises(msgspec.DecodeError) as raised:
        msgspec.json.decode(text)
    assert describe_json_error(raised.value, offset) == expected


def test_syntax_error_in_document_has_its_offset_in_the_file():
    document = '\ufeff [{"a":1},\n{"a":x}]'.encode()
    with pytest.raises(HinstreamError, match=rf"invalid character \(byte {document.index(b'x')}\)"):
        convert_to_json_lines("records.json", document)


@pytest.mark.parametrize(
    ("template", "mappings"),
    [
        ('\ufeff{"kind":"node","node":"n:%d","name":"a"}\n\ufeff\n', None),
        ('\ufeff{"id":%d,"name":"a"}\n\ufeff\n', {"rows": {"nodes": {"n": {"id": "id", "name": "name"}}}}),
        ("\ufeffnode,name\nn:%d,a\n", None),
    ],
    ids=["events", "records", "csv"],
)
def test_concatenated_files_may_each_have_a_byte_order_mark(tmp_path, template, mappings):
    (path := tmp_path / "input.txt").write_text(template % 1 + template % 2, encoding="utf-8")
    assert read_files(path, mappings=mappings) == ([make_node("n:1", name="a"), make_node("n:2", name="a")], [])
