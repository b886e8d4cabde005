"""Write docs/reference.md from the commands' help and the Python API's docstrings.

uv run python docs/generate_reference.py
"""

import inspect
import re
from annotationlib import Format
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import typer

from hinstream.app.cli import app

REFERENCE_PATH = Path(__file__).with_name("reference.md")
# Each name with its supported members. Whatever is not listed is internal.
PYTHON_API = {
    "hinstream.stream:Engine": "send read flush tick",
    "hinstream.stream:View": "open classes similar keywords stats export",
    "hinstream.stream:Window": "",
    "hinstream.stream:Producer": "node edge text label delete_node delete_edge delete_text delete_label delete_record "
    "erase_node send flush",
    "hinstream.stream.explanations:explain_class": "",
    "hinstream.stream.explanations:explain_peers": "",
    "hinstream.stream.explanations:suggest": "",
    "hinstream.stream.evaluation:read_truth": "",
    "hinstream.stream.evaluation:evaluate": "",
    "hinstream.stream.evaluation:cross_validate": "",
    "hinstream.consumers:Pipeline": "send read flush close",
    "hinstream.consumers:read_feed": "",
    "hinstream.consumers.exports:node_table": "",
    "hinstream.consumers.exports:edge_table": "",
    "hinstream.consumers.exports:export": "",
    "hinstream.consumers.batch.folder:mine": "",
    "hinstream.consumers.batch.folder:read_result": "",
    "hinstream.consumers.batch.recommender:Recommender": "recommend",
    "hinstream.mining.similarity.pruned:PrunedPathSim": "similar",
    "hinstream.state:Snapshot": "open between keeping keys names table find numbers matrix steps words "
    "edges attrs labels",
    "hinstream.state:HinstreamError": "",
    "hinstream.state:UsageError": "",
    "hinstream.state:NotFoundError": "",
    "hinstream.state.compute.memory:set_memory_limit": "",
}
_MIN_SHARING_COMMANDS = 4


def iter_commands(group: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield the full name and the object of each command under `group`."""
    context = typer.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if hasattr(command, "list_commands"):
            yield from iter_commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def list_parameter_rows(command: Any) -> list[str]:
    """Return a table row for each argument and option of `command`."""
    context = typer.Context(command)
    records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
    # The help adds an argument's Python type.
    cells = ((re.sub(r" <(list\[.*|str|path|Path)>$", "", usage), " ".join(text.split())) for usage, text in records)
    return ["| `{}` | {} |".format(*(cell.replace("|", r"\|") for cell in row)) for row in cells]


def format_table(rows: list[str]) -> list[str]:
    return ["| Parameter | Meaning |", "|---|---|", *rows, ""] if rows else []


def iter_command_lines() -> Iterator[str]:
    commands = dict(iter_commands(typer.main.get_command(app), "hinstream"))
    rows = {name: list_parameter_rows(command) for name, command in commands.items()}
    all_rows = [row for command_rows in rows.values() for row in command_rows]
    shared = [row for row in dict.fromkeys(all_rows) if all_rows.count(row) >= _MIN_SHARING_COMMANDS and "`--" in row]
    yield from ("## Shared options", "", *format_table(shared), "## Commands", "")
    for name, command in commands.items():
        yield from (f"### `{name}`", "", inspect.cleandoc(command.help).split("\n\n")[0], "")
        yield from format_table([row for row in rows[name] if row not in shared])
        if flags := [f"`{re.findall(r'--[a-z-]+', row)[0]}`" for row in rows[name] if row in shared]:
            yield from (f"Shared options: {', '.join(flags)}.", "")


def iter_object_lines(name: str, target: Any) -> Iterator[str]:
    signature = ""
    if not (inspect.isclass(target) and issubclass(target, Exception)):
        parameters = inspect.signature(target, annotation_format=Format.STRING).parameters.values()
        shown = [parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"]
        # The repr of a function or another object holds its address.
        signature = re.sub(r"=<(function .*? at 0x\w+|built-in [^>]*)>", "=…", str(inspect.Signature(shown)))
    description = re.split(r"\n\s*>>> ", inspect.getdoc(target) or "")[0].strip()
    yield from (f"`{name}{signature}`", "", description, "")


def iter_python_lines() -> Iterator[str]:
    yield from ("## Python", "")
    for qualified_name, members in PYTHON_API.items():
        target, name = resolve_name(qualified_name), qualified_name.partition(":")[2]
        yield from (f"### `{qualified_name.replace(':', '.')}`", "", *iter_object_lines(name, target))
        for member in members.split():
            yield from iter_object_lines(f"{name}.{member}", getattr(target, member))


def generate_reference() -> str:
    """Return the text of the reference."""
    introduction = "Generated by `docs/generate_reference.py` from the commands' help and from docstrings."
    return "\n".join(["# Reference", "", introduction, "", *iter_command_lines(), *iter_python_lines()])


if __name__ == "__main__":
    REFERENCE_PATH.write_text(generate_reference(), encoding="utf-8")
