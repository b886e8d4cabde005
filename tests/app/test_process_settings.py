"""Only the entry point changes process-wide settings, and `--help` imports no numerical library."""

import json
import subprocess
import sys

import pytest

PROBE = """
import csv, gc, json, sys

def read_settings():
    return {{
        "gc_threshold": gc.get_threshold()[0],
        "switch_interval": round(sys.getswitchinterval(), 5),
        "field_size_limit": csv.field_size_limit(),
        "blocks_pandas": any("Pandas" in repr(finder) for finder in sys.meta_path),
    }}

before = read_settings()
try:
    {statements}
except SystemExit:
    pass
changes = {{name: value for name, value in read_settings().items() if value != before[name]}}
print(json.dumps([changes, list(sys.modules)]))
"""


def probe_process(statements, *arguments):
    """Run `statements` in a new interpreter. Return the changed settings, the imported modules and the output."""
    command = [sys.executable, "-c", PROBE.format(statements=statements), *map(str, arguments)]
    *output, report = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    changes, modules = json.loads(report)
    return changes, set(modules), "\n".join(output)


def probe_main(*arguments):
    return probe_process("from hinstream.app.cli import main; main()", *arguments)


def test_library_changes_no_process_setting(tmp_path):
    statements = (
        "import pathlib, hinstream.app.cli, hinstream.stream.formats.csv_rows; "
        "from hinstream.app.worker.worker import Worker; "
        "from hinstream.consumers.web.server import attach_web_server; "
        "attach_web_server(Worker(pathlib.Path(sys.argv[1]), {}, port=0))"
    )
    assert probe_process(statements, tmp_path)[0] == {}


@pytest.mark.parametrize(
    ("arguments", "expected_text"), [(["--help"], "Run a batch algorithm"), (["serve", "--help"], "--no-auth")]
)
def test_help_imports_no_numerical_library(arguments, expected_text):
    _, modules, output = probe_main(*arguments)
    assert expected_text in output
    assert not {"numpy", "pyarrow", "hinstream.mining"} & modules


def test_only_worker_commands_shorten_switch_interval(tmp_path):
    assert probe_main("serve", "--port", "invalid")[0] == {"gc_threshold": 100_000, "switch_interval": 0.0002}
    assert probe_main("dashboard", "--dir", tmp_path)[0] == {"gc_threshold": 100_000}


def test_command_does_not_import_pandas_but_leaves_it_importable(tmp_path):
    (tmp_path / "labels.csv").write_text("node,label\npaper:1,db\n")
    changes, modules, output = probe_main("check", tmp_path / "labels.csv", "--dir", tmp_path / "network")
    assert json.loads(output)["rejected"] == 0
    assert "pandas" not in modules
    assert "blocks_pandas" not in changes
