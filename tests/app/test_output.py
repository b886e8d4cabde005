"""Text from events cannot forge a line, control a terminal or become a spreadsheet formula."""

import csv
import io
import json
import random

import pytest

from hinstream.app.console.options import OutputFormat
from hinstream.app.console.output import escape_json, print_message, print_rows
from hinstream.consumers.tables import write_csv
from hinstream.stream import Engine
from support.cli import run_cli

HOSTILE_TEXT = "a\nforged\rforged\x1b[2J\x9b\x85forged\u2028forged\u202e"


def test_print_message_prints_one_line_per_argument(capsys):
    print_message(HOSTILE_TEXT, "second")
    first, second = capsys.readouterr().err.splitlines()
    assert (first.isprintable(), second) == (True, "second")


def test_table_and_csv_contain_no_control_characters(capsys):
    print_rows([{HOSTILE_TEXT: HOSTILE_TEXT}], [HOSTILE_TEXT], OutputFormat.table)
    assert [line.isprintable() for line in capsys.readouterr().out.splitlines()] == [True] * 3
    print_rows([{"name": HOSTILE_TEXT}], ["name"], OutputFormat.csv)
    output = capsys.readouterr().out
    assert output.replace("\n", "").isprintable()
    assert len(list(csv.reader(io.StringIO(output)))) == 2


def test_escaped_json_keeps_its_value():
    escaped = escape_json(json.dumps(HOSTILE_TEXT, ensure_ascii=False))
    assert (escaped.isprintable(), json.loads(escaped)) == (True, HOSTILE_TEXT)


@pytest.mark.parametrize("command", [["run"], ["check", "--format", "table"]])
def test_event_content_forges_no_line_of_a_summary(tmp_path, command):
    event = {"kind": "label", "node": f"{HOSTILE_TEXT}:1", "label": HOSTILE_TEXT, HOSTILE_TEXT: 1}
    result = run_cli(*command, "-", "--dir", tmp_path, stdin=json.dumps(event) + "\n")
    lines = (result.stdout + result.stderr).splitlines()
    assert any("forged" in line for line in lines)
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)


def test_csv_has_no_formula_in_any_locale_and_reads_back(tmp_path):
    rng = random.Random(0)
    names = ["x;=2+2;", *("".join(rng.choices("x;,\t\n'\" =-@", k=6)) + "z" for _ in range(300))]
    rows = [{"node": f"n:{index}", "name": name.strip()} for index, name in enumerate(names)]
    write_csv([*rows, {"node": "n:list", "name": ["x;=1"]}], ["node", "name"], text := io.StringIO())
    for delimiter in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(text.getvalue()), delimiter=delimiter) for cell in row]
        assert [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=-@"))] == []
    (tmp_path / "names.csv").write_text(text.getvalue())
    engine = Engine()
    list(engine.read(tmp_path / "names.csv"))
    actual = {event["node"]: event["name"] for event in engine.view.export()}
    assert actual == {row["node"]: row["name"] for row in rows} | {"n:list": '["x;=1"]'}
