"""`hinstream backup` and `hinstream rebuild`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..console.confirmation import confirm_destruction
from ..console.options import CommandConfig, with_directory, with_engine
from .kafka import KafkaOption, NameOption

if TYPE_CHECKING:
    from ...stream.kafka.connection import KafkaConnection

_ReplaceNetworkOption = Annotated[
    str | None, typer.Option("--replace-network", metavar="ID", help="The topics' network, if its directory is lost.")
]


@with_directory
def backup(
    config: CommandConfig, target: Annotated[Path, typer.Argument(metavar="TARGET", help="A new or empty directory.")]
) -> None:
    """Copy the network to a directory that another worker can start from. A running worker continues."""
    from ...consumers.pipeline.backup_recovery import recover_if_crashed
    from ...consumers.pipeline.maintenance import create_backup
    from ...consumers.web.client import open_latest_view, try_checkpoint
    from ...state import UsageError
    from ...stream import View
    from ..console.output import print_message
    from ..worker.kafka_options import SERVICE_NAME_FILE, read_service_name

    directory = config.directory
    if target.resolve().is_relative_to(directory.resolve()):
        raise UsageError(f"{target} is inside {directory}; name a directory outside it")
    if try_checkpoint(directory) or read_service_name(directory):
        view = View.open(directory)
    else:
        view = recover_if_crashed(directory) or open_latest_view(directory)
    create_backup(directory, view, target, sorted(directory.glob(f"{Path(SERVICE_NAME_FILE).stem}*")))
    print_message(f"Copied window {view.window:,} of {directory} to {target}.")


@with_engine
def rebuild(
    config: CommandConfig,
    kafka: KafkaOption = None,
    name: NameOption = None,
    replace_network: _ReplaceNetworkOption = None,
) -> None:
    """Start an empty network under the same name, and delete the old one's keys from the feeds."""
    from contextlib import ExitStack

    from ...consumers import Pipeline
    from ...consumers.feeds.file_sink import FileSink
    from ...consumers.feeds.sink import Sink
    from ...consumers.pipeline.maintenance import find_network, has_network_files, lock_directory
    from ...state import UsageError
    from ...stream.kafka import KafkaCluster
    from ..console.output import print_message
    from ..worker.kafka_options import read_service_name, save_service_name

    directory = config.directory
    file_sink, stored_name = FileSink(directory), read_service_name(directory)
    if kafka is None and (name or replace_network):
        raise UsageError("--name and --replace-network need --kafka HOST:PORT")
    if not (had_network := has_network_files(directory)) and replace_network is None:
        raise UsageError(f"{directory} holds no network; name the network's directory with --dir")
    if kafka is None and stored_name:
        raise UsageError(f"{directory} publishes to the topics of {stored_name}; give --kafka HOST:PORT")
    if name and stored_name and name != stored_name:
        raise UsageError(f"{directory} publishes to the topics of {stored_name}, not {name}; check --name and --dir")
    if had_network:
        lock_directory(directory).release()
    cluster = None if kafka is None else KafkaCluster.from_address(kafka, name or stored_name)
    state = find_network(directory)
    sinks: list[Sink] = [file_sink] if cluster is None or file_sink.get_path("windows").exists() else []
    feed_descriptions = [str(file_sink.feed_directory)] if sinks else []
    with ExitStack() as resources:
        connection = None
        if cluster is not None:
            from ...stream.kafka.connection import open_connection

            connection = resources.enter_context(open_connection(cluster))
            _check_feed_topics(connection, directory, replace_network or (state and state.id))
            feed_descriptions.append(f"the topics of {cluster.name} at {cluster}")
        summary = f"This deletes every class and peer list from {' and '.join(feed_descriptions)}"
        if state:
            node_count = sum(state.network.nodes.get_type_counts().values())
            edge_count = state.network.edges.active_count
            summary += f", and replaces the network of {directory} (nodes: {node_count:,}; edges: {edge_count:,})"
        confirm_destruction(f"{summary}.", config.yes)
        if connection is not None:
            from ...consumers.topics.kafka_sink import KafkaSink

            sinks.append(KafkaSink(connection, directory))
        with Pipeline(directory, sinks=sinks, reset=True, **config.settings):
            if cluster is not None:
                save_service_name(directory, cluster)
    print_message(f"{directory} contains a new, empty network, and its feeds are cleared. `run` or `serve` fills it.")
    if had_network:
        print_message(f"The old network is under {directory / 'replaced'}; delete that when you no longer need it.")


def _check_feed_topics(connection: KafkaConnection, directory: Path, expected_network: str | None) -> None:
    """Raise unless the feed topics exist, belong to `expected_network` and have no running worker."""
    from contextlib import closing

    from ...consumers.topics.reader import FeedTopicReader
    from ...state import HinstreamError, UsageError

    name = connection.cluster.name
    with closing(FeedTopicReader(connection)) as reader:
        marker = reader.read_last_marker()
    if marker and marker.network != expected_network:
        raise UsageError(
            f"the topics of {name} belong to the network {marker.network}, which is not the one in {directory}; check "
            f"--dir and --name. If that network's directory is lost, give --replace-network {marker.network}"
        )
    if worker_count := connection.admin.count_group_members(connection.cluster.qualify_name("workers")):
        raise HinstreamError(f"workers of {name} are running ({worker_count} of them); stop them first")
