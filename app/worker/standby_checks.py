"""The checks that prevent a standby with another network or other settings from taking over the feeds."""

import time

from ...consumers.topics.reader import FeedTopicReader
from ...state import HinstreamError
from ...stream import Engine, Settings, View
from ...stream.kafka.admin import KafkaAdmin
from ...stream.kafka.connection import KafkaConnection
from ...stream.kafka.positions import find_gaps
from ...stream.kafka.records import KAFKA_KEY_PREFIX, InputPartition
from ...stream.model.results import Marker
from ...stream.sources.base import Positions
from .election import SESSION_TIMEOUT_SECONDS

_POLL_SECONDS = 0.5


def plan_join(
    connection: KafkaConnection, inputs: list[InputPartition], marker: Marker, settings: Settings
) -> Positions:
    """Return the positions in `inputs` from which an empty directory with `settings` builds the network of `marker`.

    Raises `HinstreamError` with the cause if that is impossible.
    """

    def build_join_error(cause: str) -> HinstreamError:
        return HinstreamError(
            f"{connection.cluster.qualify_name('windows')} holds the feeds of another network, which this empty"
            f" directory cannot join: {cause}. Check --dir and --name, or start from a backup of that network"
        )

    if marker.settings is None:
        raise build_join_error("its last window is from an earlier version")
    if not all(key.startswith(KAFKA_KEY_PREFIX) for key in marker.positions):
        raise build_join_error("some of its events came from files or HTTP, not from Kafka")
    if names := _format_different_settings(marker, settings):
        raise build_join_error(f"it has other settings ({names})")
    start_positions = {input_partition.key: input_partition.make_position(0) for input_partition in inputs}
    for positions in start_positions, start_positions | marker.positions:
        if gaps := find_gaps(connection, inputs, positions):
            raise build_join_error(next(iter(gaps.values())))
    return start_positions


def check_network_size(marker: Marker, engine: Engine) -> None:
    """Raise `HinstreamError` unless `engine`, which has read up to `marker`, has the publisher's entry counts."""
    actual = engine.count_entries()
    if marker.size is not None and marker.size != actual:
        counts = ", ".join(f"{actual[name]:,} {name} for {marker.size.get(name, 0):,}" for name in actual)
        raise HinstreamError(
            f"the input topics produce another network than that of window {marker.window} ({counts} published); it may"
            " have started from a later offset or had other settings. Check --dir and --name, or start from a backup"
        )


def check_published_settings(marker: Marker, view: View) -> None:
    """Raise `HinstreamError` if `marker` has other settings than `view`, unless they were changed at this start."""
    is_changed_here = view.marker is not None and view.marker.settings == marker.settings
    if not is_changed_here and (names := _format_different_settings(marker, view.settings)):
        raise _build_settings_error(names)


def check_changed_settings(admin: KafkaAdmin, reader: FeedTopicReader, view: View) -> None:
    """Raise `HinstreamError` if `view` has other settings than the last marker of `reader` and another worker runs."""
    # A worker that was killed stays in the group until its session expires.
    deadline = time.monotonic() + 2 * SESSION_TIMEOUT_SECONDS
    while (marker := reader.read_last_marker(view.network_id)) and (
        names := _format_different_settings(marker, view.settings)
    ):
        check_published_settings(marker, view)
        if not admin.count_group_members(admin.cluster.qualify_name("workers")):
            return
        if time.monotonic() > deadline:
            raise _build_settings_error(names)
        time.sleep(_POLL_SECONDS)


def _format_different_settings(marker: Marker, settings: Settings) -> str:
    differences = () if marker.settings is None else marker.settings.items() ^ settings.compute_checksums().items()
    return ", ".join(sorted({name for name, _ in differences}))


def _build_settings_error(names: str) -> HinstreamError:
    return HinstreamError(
        f"the publishing worker has other settings than this standby ({names}). Give it the same settings;"
        " to change them, stop all workers first"
    )
