"""`hinstream verify` and `hinstream repair`."""

from pathlib import Path
from typing import Annotated

import typer

from ..console.confirmation import confirm_destruction
from ..console.options import CommandConfig, with_directory
from .kafka import KafkaOption, NameOption


@with_directory
def verify(config: CommandConfig, kafka: KafkaOption = None, name: NameOption = None) -> None:
    """Check the directory's files against their checksums, and the feeds against the network. Changes nothing."""
    from ...consumers.batch.manifest import MANIFEST_FILE, find_result_damage
    from ...consumers.integrity.operations import has_feed_files, verify_feed_files, verify_feed_topics
    from ...consumers.integrity.verification import find_damage
    from ...consumers.pipeline.maintenance import has_network_files
    from ...consumers.web.token_file import describe_token_defect
    from ...state.storage.atomic_files import DAMAGED_DIRECTORY
    from ...stream.kafka import KafkaCluster
    from ..console.output import print_message
    from ..worker.kafka_options import SERVICE_NAME_FILE

    directory = config.directory
    if (directory / MANIFEST_FILE).exists() and not has_network_files(directory):
        _report_damage(find_result_damage(directory), "Run `hinstream mine` again")
        print_message(f"The result in {directory} is intact.")
        return
    _require_network(directory)
    findings = find_damage(directory, [SERVICE_NAME_FILE])
    messages = [finding.message for finding in findings]
    if token_defect := describe_token_defect(directory):
        messages.append(f"{token_defect}; the next `serve` replaces it")
    advice = f"`hinstream repair --dir {directory}` states what a repair would lose before it changes anything"
    is_on_kafka, stored_name = _inspect_service_name(directory)
    comparison_message = "No feed was compared with the network" + ("; give --kafka HOST:PORT." if is_on_kafka else ".")
    if kafka is not None:
        cluster = KafkaCluster.from_address(kafka, name or stored_name)
        messages += [finding.message for finding in verify_feed_topics(directory, cluster)]
        comparison_message = f"The topics of {cluster.name} agree with the network."
        advice = advice if findings else "Check --dir and --name. A worker publishes a deleted feed topic again"
    elif not is_on_kafka and has_feed_files(directory):
        if not any(Path(finding.location).parent == directory / "feed" for finding in findings):
            messages += [finding.message for finding in verify_feed_files(directory)]
        comparison_message = "The feed files agree with the network."
    _report_damage(messages, advice)
    print_message(f"The files of {directory} are intact. {comparison_message}")
    if (directory / DAMAGED_DIRECTORY).exists():
        print_message(
            f"{directory / DAMAGED_DIRECTORY} contains files that were damaged earlier; it is safe to delete."
        )


@with_directory
def repair(
    config: CommandConfig,
    yes: Annotated[bool, typer.Option("--yes", help="Confirm a step that destroys data.")] = False,
) -> None:
    """Move damaged files under DIR/damaged, and continue without the events that cannot be read."""
    from ...consumers.integrity.operations import repair_and_recover
    from ...consumers.web.token_file import describe_token_defect, load_or_create_token
    from ...state.storage.atomic_files import DAMAGED_DIRECTORY
    from ..console.output import print_message
    from ..worker.kafka_options import SERVICE_NAME_FILE

    directory = config.directory
    _require_network(directory)
    is_on_kafka, _ = _inspect_service_name(directory)
    repair_and_recover(directory, [SERVICE_NAME_FILE], is_on_kafka, lambda losses: confirm_destruction(losses, yes))
    if describe_token_defect(directory):
        load_or_create_token(directory)
    quarantine_directory = directory / DAMAGED_DIRECTORY
    print_message(
        f"{directory} is intact."
        + (f" Damaged files are under {quarantine_directory}." if quarantine_directory.exists() else "")
    )


def _require_network(directory: Path) -> None:
    from ...consumers.pipeline.maintenance import has_network_files
    from ...state import UsageError

    if not has_network_files(directory):
        raise UsageError(f"{directory} holds no network; name the network's directory with --dir")


def _inspect_service_name(directory: Path) -> tuple[bool, str | None]:
    """Return whether the directory publishes to Kafka, and its name unless that is damaged."""
    from ...state.common.errors import DamagedFileError
    from ..worker.kafka_options import read_service_name

    try:
        name = read_service_name(directory)
    except DamagedFileError:
        return True, None
    return name is not None, name


def _report_damage(messages: list[str], advice: str) -> None:
    from ...state import HinstreamError
    from ..console.output import print_message

    for message in messages:
        print_message(message)
    if messages:
        raise HinstreamError(f"found {len(messages):,} problem{'s' if len(messages) > 1 else ''}. {advice}")
