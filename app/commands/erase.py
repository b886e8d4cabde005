"""`hinstream erase`."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..console.options import CommandConfig, with_directory
from .kafka import KafkaOption

if TYPE_CHECKING:
    from ...state import Network

_TIMEOUT_SECONDS, _POLL_SECONDS = 600, 0.5
_MAX_LISTED_NODES = 10


@with_directory
def erase(
    config: CommandConfig,
    nodes: Annotated[list[str], typer.Argument(metavar="NODE...", help="type:id, or a name that only one node has.")],
    kafka: KafkaOption = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
) -> None:
    """Remove nodes from the network and from every file of its directory, and drop all later events for them."""
    from ...consumers import Pipeline
    from ...consumers.pipeline.erasure import make_erase_events
    from ...consumers.pipeline.erasure_keys import resolve_erasure_key
    from ...consumers.web.client import open_latest_view, post_events
    from ...state import UsageError
    from ...stream import Producer
    from ...stream.formats.jsonl import encode_events
    from ..console.confirmation import confirm_destruction
    from ..console.output import print_message
    from ..worker.kafka_options import read_service_name

    directory, service_name = config.directory, read_service_name(config.directory)
    network = open_latest_view(directory).network
    node_keys = list(dict.fromkeys(resolve_erasure_key(network, node) for node in nodes))
    confirm_destruction(_describe_erasure(network, node_keys, directory), yes)
    events = make_erase_events(node_keys)
    if post_events(directory, encode_events(events)) is not None:
        _wait_until_erased(directory, node_keys)
    elif service_name is None:
        with Pipeline(directory) as pipeline:
            pipeline.send(events)
    elif kafka is None:
        raise UsageError(f"{directory} follows the topics of {service_name}, and no worker is running; give --kafka")
    else:
        with Producer(kafka, name=service_name) as producer:
            producer.send(events)
        print_message(
            f"Sent the erasure to the topics of {service_name}. {directory} is NOT clean until a worker has run on it."
        )
        return
    print_message(
        f"Erased from {directory}{', and every standby follows by its next checkpoint' if service_name else ''}."
    )
    topics = f"the input and rejected topics of {service_name}; its other feed topics until they are compacted; "
    print_message(
        f"Out of reach: {topics if service_name else ''}your input files; earlier backups, exports and `mine` outputs; "
        "and what readers of the feeds have stored."
    )


def _describe_erasure(network: Network, node_keys: list[str], directory: Path) -> str:
    slots = network.nodes.find(node_keys)
    degrees = network.get_degrees(slots.clip(0)).tolist()
    descriptions = [
        f"{key} ({f'edges: {degree:,}' if slot >= 0 else 'not in the network now'})"
        for key, slot, degree in zip(node_keys[:_MAX_LISTED_NODES], slots.tolist(), degrees, strict=False)
    ]
    remainder = f" and {len(node_keys) - len(descriptions):,} more" if len(node_keys) > len(descriptions) else ""
    return (
        f"This permanently erases {', '.join(descriptions)}{remainder}, and drops all later events for them. "
        f"It also deletes the earlier snapshots and all job results in {directory}."
    )


def _wait_until_erased(directory: Path, node_keys: list[str]) -> None:
    """Wait until the worker has scrubbed `node_keys` from `directory`. On Kafka it reads them after its backlog."""
    from ...consumers.pipeline.erasure import is_scrub_pending
    from ...consumers.web.client import request_checkpoint
    from ...state import HinstreamError
    from ...state.containers.strings import as_strings
    from ...stream import View

    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while request_checkpoint(directory) is not None and time.monotonic() < deadline:
        is_erased = View.open(directory).network.erasures.contains(as_strings(node_keys))
        if is_erased.all() and not is_scrub_pending(directory):
            return
        time.sleep(_POLL_SECONDS)
    raise HinstreamError(f"the erasure is accepted, but the worker has not applied it to {directory} yet")
