"""`hinstream init`, `check` and `paths`, which derive and validate the settings for a user's table."""

from pathlib import Path
from typing import Annotated

import typer

from ..console.options import CommandConfig, FormatOption, OutputFormat, with_directory, with_engine
from .queries import query_directory

_FILE_HELP = "CSV, TSV, Excel, Parquet or JSON; - is standard input."


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help=_FILE_HELP)],
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="The file; - is standard output.")] = Path(
        "hinstream.toml"
    ),
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="FILE is a sample of this Kafka topic.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the settings file if it exists.")] = False,
) -> None:
    """Profile a table, and write a settings file with an inferred mapping, label and meta-paths."""
    import shlex

    from ...state import HinstreamError
    from ...state.common.unicode import replace_surrogates
    from ..console.output import print_message
    from ..inference.mapping_inference import infer_settings
    from ..inference.profiling import read_sample
    from ..inference.settings_file import format_settings_file

    if out.exists() and (not force or (file.exists() and out.samefile(file))):
        raise HinstreamError(
            f"{out} exists; name another with --out" + ("" if force else ", or replace it with --force")
        )
    table = read_sample(file)
    if {"kind", "node"} <= (names := set(table.list_paths())) or {"src", "dst", "rel"} <= names:
        raise HinstreamError(f"{file} already contains events, which `hinstream run` reads without a mapping")
    inferred = infer_settings(table, topic or file.name)
    inferred.mapping["topic"] = topic
    text = format_settings_file(inferred, replace_surrogates(file.name))
    if str(out) == "-":
        print(text, end="")
        return
    try:
        out.write_text(text, encoding="utf-8")
    except OSError as error:
        raise HinstreamError(f"cannot write {out}: {error.strerror}") from None
    print_message(f"Wrote {out}, with the types {', '.join(inferred.mapping['nodes'])}. Review it, then:")
    config_option = f"--config {shlex.quote(str(out))}"
    print_message(f"  hinstream check {shlex.quote(str(file))} {config_option}")
    print_message(
        f"  hinstream {'serve --kafka HOST:PORT' if topic else f'run {shlex.quote(str(file))}'} {config_option}"
    )


@with_engine
def check(
    config: CommandConfig,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help=_FILE_HELP)],
    output_format: FormatOption = None,
) -> None:
    """Show what `run` would read from files, the schema and any problems. It stores nothing."""
    from ...state import HinstreamError
    from ...stream import Settings
    from ...stream.model.checkpoints import CheckpointStore
    from ..console.output import escape_line, print_object, resolve_format
    from ..inference.dry_run import check_files, format_check_report

    stored_state = CheckpointStore(config.directory).load_newest()
    settings = {name: value for name, value in config.settings.items() if name != "yes"}
    report = check_files(files, (stored_state.settings if stored_state else Settings()).replace_values(**settings))
    if resolve_format(output_format) == OutputFormat.table:
        print("\n".join(map(escape_line, format_check_report(report))))
    else:
        print_object(report, output_format)
    if report["rejected"]:
        raise HinstreamError(f"{report['rejected']:,} would be rejected; the first cause: {report['problems'][0]}")


@with_directory
def paths(
    config: CommandConfig,
    node_type: Annotated[str, typer.Argument(metavar="TYPE", help="The node type at both ends.")],
    steps: Annotated[int, typer.Option(metavar="N", help="The maximum number of steps to the middle.")] = 2,
    output_format: FormatOption = None,
) -> None:
    """List the round-trip meta-paths of a type, with the estimated cost of each as a live path."""
    from ..console.output import print_table

    print_table(query_directory(config, "/paths", type=node_type, steps=steps), output_format)
