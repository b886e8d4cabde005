"""The steps of `verify` and `repair` that combine several checks of a directory."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from ...stream import View
from ...stream.model.checkpoints import CheckpointStore
from ..feeds.file_sink import FileSink
from ..pipeline.maintenance import lock_directory
from ..pipeline.pipeline import Pipeline
from .feed_comparison import compare_feed_files, compare_feed_topics
from .repair import find_lost_input, repair_directory
from .verification import Finding, check_file_journal, check_json_files, confirm_findings, load_newest_intact

if TYPE_CHECKING:
    from ...stream.kafka import KafkaCluster


def has_feed_files(directory: Path) -> bool:
    """Return whether feeds were ever published to files in `directory`."""
    return FileSink(directory).get_path("windows").exists()


def verify_feed_files(directory: Path) -> list[Finding]:
    """Return the differences between the feed files of `directory` and its newest intact checkpoint."""

    def compare_once() -> Iterator[Finding]:
        if state := load_newest_intact(directory):
            yield from compare_feed_files(FileSink(directory), View(state))

    return confirm_findings(compare_once)


def verify_feed_topics(directory: Path, cluster: KafkaCluster) -> list[Finding]:
    """Return the differences between the feed topics of `cluster` and the newest intact checkpoint of `directory`."""
    from ...stream.kafka.connection import open_connection
    from ..topics.reader import FeedTopicReader

    def compare_once() -> Iterator[Finding]:
        if state := load_newest_intact(directory):
            with open_connection(cluster) as connection, closing(FeedTopicReader(connection)) as reader:
                yield from compare_feed_topics(reader, View(state))

    return confirm_findings(compare_once)


def repair_and_recover(
    directory: Path, checked_json_names: list[str], is_on_kafka: bool, confirm_losses: Callable[[list[str]], None]
) -> None:
    """Repair `directory` with its files `checked_json_names`, and reconcile its feed files unless `is_on_kafka`.

    If data would be lost, `confirm_losses` first receives a message for each loss, and raises to cancel.
    """
    lock = lock_directory(directory)
    try:
        CheckpointStore(directory).check_not_missing()
        state = View.open(directory).state
        losses = [
            f"{damage}. The events in {damage.end - damage.start:,} bytes of the input log will be lost."
            for damage in find_lost_input(directory, state)
        ]
        damaged_files = check_json_files(directory, checked_json_names)
        losses += [f"{message}. Its contents will be lost." for _, message in damaged_files]
        journal_gaps = [message for _, message in check_file_journal(directory)]
        losses += [f"{gap}. Run the files that were read since the last checkpoint again." for gap in journal_gaps]
        if losses:
            confirm_losses(losses)
        repair_directory(directory, state, checked_json_names)
    finally:
        lock.release()
    if not is_on_kafka and has_feed_files(directory):
        Pipeline(directory, accept_loss=bool(journal_gaps)).close()
