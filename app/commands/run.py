"""`hinstream run`."""

from pathlib import Path
from typing import Annotated

import typer

from ..console.options import CommandConfig, with_engine


@with_engine
def run(
    config: CommandConfig,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FILE...", help="Events, or a mapping's records; - is standard input."),
    ] = None,
    memory_limit: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Suspend live paths that would exceed this, e.g. 8GB. Default: all memory."),
    ] = None,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="After a crash, continue without the events of missing files.")
    ] = False,
) -> None:
    """Read files into the directory, resuming where the last run stopped."""
    from contextlib import closing

    from ...consumers import Pipeline
    from ...consumers.pipeline.maintenance import has_network_files
    from ...state import HinstreamError, UsageError
    from ...state.compute.memory import set_memory_limit
    from ...stream.files.content import get_display_name
    from ..console.output import open_progress_bar, print_message
    from ..console.summary import RunSummary

    if not (files := files or []) and not accept_loss:
        raise UsageError("name at least one FILE to read")
    for file in files:
        if str(file) != "-" and not file.exists():
            raise HinstreamError(f"cannot read {get_display_name(file)}: there is no such file")
    if memory_limit is not None:
        from ...consumers.batch.job_config import parse_size

        set_memory_limit(parse_size(memory_limit))
    summary, is_new = RunSummary(config.directory), not has_network_files(config.directory)
    with Pipeline(
        config.directory,
        on_window=summary.record_window,
        search_paths=files,
        accept_loss=accept_loss,
        **config.settings,
    ) as pipeline:
        initial_unknown_fields = pipeline.view.stats()["unknown_fields"]
        with (
            closing(pipeline.open_inputs(files)) as inputs,
            open_progress_bar("Reading", inputs.size) as update_progress,
        ):
            summary.on_change = lambda: update_progress(inputs.bytes_read, summary.format_progress())
            pipeline.drain(inputs, summary.on_change)
    if is_new:
        print_message(f"Started a new network in {config.directory}.")
    for line in summary.format_lines(pipeline.view, initial_unknown_fields):
        print_message(line)
    if summary.rejected_count and not summary.event_count:
        has_mapping = any(file.mapper for file in inputs.files.values())
        hint = "" if has_mapping else "; for records of your own, `hinstream init FILE` writes a mapping"
        raise HinstreamError(f"every event was rejected{hint}")
