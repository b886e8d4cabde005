"""The commands for producers and readers: `send`, `tail` and `schema`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ..console.options import CommandConfig, FormatOption, OutputFormat, declare_option, with_directory

KafkaOption = Annotated[str | None, declare_option("kafka", "HOST:PORT", "Bootstrap servers, comma-separated.")]
NameOption = Annotated[str | None, declare_option("name", "NAME", "The prefix of the topics' names. Default: hin.")]
Feed = StrEnum("Feed", ["classes", "similar", "windows", "rejected", "jobs"])
SchemaName = StrEnum("SchemaName", ["events", "classes", "similar", "windows", "rejected", "jobs"])
_MAX_LISTED_REJECTIONS = 20


@with_directory
def send(
    config: CommandConfig,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="JSON Lines or CSV; - is standard input.")],
    kafka: KafkaOption = None,
    name: NameOption = None,
) -> None:
    """Validate events, and send them to Kafka."""
    import time
    from contextlib import closing

    from ...state import HinstreamError, UsageError
    from ...stream import Producer
    from ...stream.inputs.file_inputs import FileInputs
    from ...stream.sources.merge import iter_batches
    from ..console.output import open_progress_bar, print_message
    from ..worker.kafka_options import read_service_name

    if kafka is None:
        raise UsageError("`send` needs --kafka HOST:PORT")
    sent_count = rejected_count = 0
    with (
        closing(FileInputs(files, None, lambda: time.time_ns() // 1000)) as inputs,
        Producer(kafka, name or read_service_name(config.directory)) as producer,
        open_progress_bar("Sending", inputs.size) as update_progress,
    ):
        for batch in iter_batches(inputs):
            producer.send_batch(batch)
            listed_indices = batch.rejected_indices[: max(_MAX_LISTED_REJECTIONS - rejected_count, 0)]
            for source, line, reason, _ in map(batch.make_rejection, listed_indices):
                print_message(f"{source}, line {line}: {reason}")
            sent_count += len(batch) - len(batch.rejected_indices)
            rejected_count += len(batch.rejected_indices)
            update_progress(inputs.bytes_read, f"{sent_count:,} events")
    topics = ", ".join(producer.cluster.input_topics)
    print_message(f"Events sent to {topics}: {sent_count:,}. Rejected and not sent: {rejected_count:,}.")
    if rejected_count and not sent_count:
        raise HinstreamError("every event was rejected")


@with_directory
def tail(
    config: CommandConfig,
    feed: Annotated[Feed, typer.Argument(case_sensitive=False, help="The feed.")],
    kafka: KafkaOption = None,
    name: NameOption = None,
    new: Annotated[bool, typer.Option("--new", help="Start at the end of the feed.")] = False,
    follow: Annotated[bool, typer.Option(help="Wait for new records at the end.")] = True,
    output_format: FormatOption = None,
) -> None:
    """Follow a feed, on Kafka or else in the directory."""
    import msgspec

    from ...consumers.feeds.reader import read_feed_lines
    from ...consumers.feeds.schema import RECORD_TYPES
    from ..console.output import escape_json, print_row_groups, resolve_format
    from ..worker.kafka_options import read_service_name

    groups = read_feed_lines(
        feed.name, kafka, name or read_service_name(config.directory), config.directory, new, follow
    )
    if resolve_format(output_format) != OutputFormat.jsonl:
        columns = list(RECORD_TYPES[feed.name].__struct_encode_fields__)
        print_row_groups((map(msgspec.json.decode, lines) for lines in groups), columns, output_format)
        return
    for lines in groups:
        text = b"".join(line + b"\n" for line in lines)
        sys.stdout.buffer.write(escape_json(text.decode(errors="replace")).encode() if sys.stdout.isatty() else text)
        sys.stdout.buffer.flush()


def schema(what: Annotated[SchemaName, typer.Argument(case_sensitive=False, help="Events, or a feed.")]) -> None:
    """Print the JSON Schema of events, or of a feed's records."""
    import json

    from ...consumers.feeds.schema import build_json_schema

    print(json.dumps(build_json_schema(what.name), indent=2))
