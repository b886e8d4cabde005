"""The invariants that are checked when a simulation ends or stops."""

import json
from collections import Counter
from dataclasses import dataclass, field

from hinstream.consumers.integrity.verification import find_damage
from hinstream.stream import View
from support import oracle
from support.cli import assert_feeds_match_view, invoke_cli, read_feed_file
from support.damage import read_tree


@dataclass
class FeedHistory:
    """What a reader of one directory's feeds has seen."""

    markers: dict = field(default_factory=dict)
    is_complete: bool = True
    """The `rejected` feed was neither damaged nor started again from a backup."""
    has_rereads: bool = False

    def record_markers(self, directory):
        for marker in read_feed_file(directory, "windows"):
            first = self.markers.setdefault(marker["window"], marker)
            assert first == marker, f"a window was published twice: {first}, then {marker}"


def check_stop(directory, damages, error):
    named = [damage for damage in damages if damage.is_named_in(str(error))]
    assert named, f"the error names no damaged file: {error}"
    stored = read_tree(directory).values()
    assert any(damage.contents is None or damage.contents in stored for damage in named), "the damaged bytes are gone"


def check_verify_names(directory, damage):
    messages = [finding.message for finding in find_damage(directory, [])]
    assert any(map(damage.is_named_in, messages)), f"verify does not name {damage.path}: {messages}"


def check_verify_passes(directory, damages):
    """A start does not read every file, so `verify` may still name damaged ones. `repair` must then lose nothing."""
    if damages and (findings := find_damage(directory, [])):
        for _, message in findings:
            assert any(damage.is_named_in(message) for damage in damages), f"verify names an intact file: {message}"
        invoke_cli("repair", "--yes", "--dir", directory)
    invoke_cli("verify", "--dir", directory)


def check_result(directory, model, history):
    view, active_events, settings = View.open(directory), model.compute_active_events(), model.settings
    _assert_equal("export", oracle.normalize_events(view.export()), oracle.normalize_events(active_events.values()))
    _assert_equal("settings", _get_settings(view, settings), settings)
    peer_lists = {
        (row["path"], row["node"]): oracle.to_peer_pairs(row["similar"])
        for row in view.materialize_similar().to_pylist()
    }
    expected_lists = {
        (path, node): peers
        for path in settings["similar"]
        for node, peers in oracle.compute_pathsim_lists(active_events, path, settings["top_k"]).items()
    }
    _assert_equal("peer lists", peer_lists, expected_lists)
    observed_labels = {row["node"]: row["label"] for row in view.materialize_classes().to_pylist() if row["given"]}
    labels = {key[1]: event["label"] for key, event in active_events.items() if key[0] == "label"}
    _assert_equal(
        "classes",
        observed_labels,
        {node: labels[node] for node in labels if node.split(":")[0] in settings["classify"]},
    )
    assert_feeds_match_view(directory, view)
    history.record_markers(directory)
    assert view.stats()["windows"] == max(history.markers, default=0), "the network is behind a published window"
    _check_rejections(directory, model, history)


def _check_rejections(directory, model, history):
    """The export equals the reference, so a rejection that the reference shares was not applied."""
    published = Counter(json.loads(record["raw"])["serial"] for record in read_feed_file(directory, "rejected"))
    assert published.keys() <= model.rejected.keys(), f"valid events were rejected: {published - model.rejected}"
    if history.is_complete:
        assert published.keys() == model.rejected.keys(), f"unpublished rejections: {model.rejected - published}"
    if not history.has_rereads:
        assert published <= model.rejected, f"rejections were published twice: {published - model.rejected}"


def _get_settings(view, names):
    values = {name: getattr(view.settings, name) for name in names}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


def _assert_equal(subject, actual, expected):
    keys = [key for key in actual | expected if actual.get(key) != expected.get(key)]
    lines = (f"{key}: {actual.get(key)}, expected {expected.get(key)}" for key in keys[:5])
    assert not keys, "\n".join([f"{subject}: {len(keys)} differences", *lines])
