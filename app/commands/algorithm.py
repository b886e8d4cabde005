"""An algorithm's `mine` subcommand, generated from its settings and its docstring."""

import inspect
import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from msgspec import inspect as msgspec_types

from ...consumers.batch.folder import REPORT_FILE, Period, mine, read_result
from ...consumers.batch.settings import configure_algorithm, list_algorithm_settings
from ...consumers.web.client import try_checkpoint
from ...mining.batch import Algorithm
from ...state.snapshot import Snapshot
from ..console.options import CommandConfig, declare_option, with_directory
from ..console.output import open_progress_bar, print_message, print_object

_PROGRESS_STEPS = 1000


class _TableFormat(StrEnum):
    parquet = "parquet"
    csv = "csv"
    jsonl = "jsonl"


def build_algorithm_command(algorithm: type[Algorithm]) -> Any:
    """Return the command that runs `algorithm`, with one option for each of its settings."""

    def run_algorithm(
        config: CommandConfig,
        *,
        out: Annotated[Path, typer.Option("--out", metavar="OUT", help="The output directory.")],
        snapshot: Annotated[str | None, typer.Option(metavar="S", help="A window or a time. Default: newest.")] = None,
        since: Annotated[str | None, typer.Option(metavar="TIME", help="Exclude edges before this time.")] = None,
        until: Annotated[str | None, typer.Option(metavar="TIME", help="Exclude events from this time on.")] = None,
        previous: Annotated[Path | None, typer.Option(metavar="OLD", help="An earlier OUT, for a warm start.")] = None,
        output_format: Annotated[
            _TableFormat, typer.Option("--format", help="The tables' file format.")
        ] = _TableFormat.parquet,
        scheduler: Annotated[str | None, declare_option("scheduler", "ADDRESS", "Run on this Dask cluster.")] = None,
        **flags: Any,
    ) -> None:
        configured = configure_algorithm(
            algorithm, {name: value for name, value in flags.items() if value not in (None, [])}
        )
        if snapshot is None:
            try_checkpoint(config.directory)
        with open_progress_bar(algorithm.name, _PROGRESS_STEPS) as update_progress:
            result, manifest = mine(
                configured,
                Snapshot.open(config.directory, snapshot),
                out,
                form=output_format.value,
                period=Period(since, until) if since or until else None,
                previous=previous and read_result(previous),
                progress=lambda fraction, message: update_progress(int(fraction * _PROGRESS_STEPS), message),
                scheduler=scheduler,
            )
        print_object(msgspec.to_builtins(result.metrics, enc_hook=lambda array: array.tolist()), None)
        tables = ", ".join(f"{name}.{output_format} ({rows:,} rows)" for name, rows in manifest["tables"].items())
        for line in *result.notes, f"Wrote {tables} to {out}. Open {out / REPORT_FILE}.":
            print_message(line)

    config, *shared_parameters, _ = inspect.signature(run_algorithm).parameters.values()
    setting_parameters = [
        _build_parameter(field, field_type, description)
        for field, field_type, description in list_algorithm_settings(algorithm)
    ]
    vars(run_algorithm)["__signature__"] = inspect.Signature([config, *setting_parameters, *shared_parameters])
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    example_arguments = shlex.join([*_format_arguments(algorithm.example), "--out", "out"])
    example = f"\b\nExample:\n  hinstream mine {algorithm.name} {example_arguments}"
    app.command(algorithm.name, help=f"{inspect.getdoc(algorithm)}\n\n{example}")(with_directory(run_algorithm))
    return typer.main.get_command(app)


def _build_parameter(field: msgspec_types.Field, field_type: msgspec_types.Type, description: str) -> inspect.Parameter:
    """Return the option for `field`. Values remain strings, so that the same code validates options and jobs."""
    flag, annotation, metavar = _format_flag(field.name), str | None, field.name.rpartition("_")[2].upper()
    match field_type:
        case msgspec_types.BoolType():
            flag, annotation, metavar = f"{flag}/--no-{flag[2:]}", bool | None, None
        case msgspec_types.CollectionType():
            annotation, description = list[str] | None, f"{description} May be repeated."
        case msgspec_types.DictType():
            annotation, metavar = list[str] | None, "FILE|NODE=LABEL"
        case msgspec_types.LiteralType(values=values):
            description = f"{description} One of: {', '.join(map(str, values))}."
        case msgspec_types.IntType() | msgspec_types.FloatType():
            metavar = "N" if isinstance(field_type, msgspec_types.IntType) else "X"
    if isinstance(field.default, str | int | float):
        description = f"{description} Default: {str(field.default).lower()}."
    option = typer.Option(flag, metavar=metavar, help=description, show_default=False)
    default = inspect.Parameter.empty if field.required else None
    keyword = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(field.name, keyword, default=default, annotation=Annotated[annotation, option])


def _format_flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _format_arguments(settings: dict[str, Any]) -> list[str]:
    arguments = []
    for name, value in settings.items():
        if isinstance(value, bool):
            arguments.append(_format_flag(name if value else f"no_{name}"))
            continue
        items = [f"{key}={item}" for key, item in value.items()] if isinstance(value, dict) else value
        for item in items if isinstance(items, list | tuple) else [items]:
            arguments += _format_flag(name), str(item)
    return arguments
