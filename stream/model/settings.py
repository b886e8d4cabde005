"""The engine's settings, and their validation."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from crc32c import crc32c
from msgspec import Meta

from ...mining.classification.sampled import SampledSettings
from ...state import MetaPath, UsageError
from ...state.common.config import convert_settings
from ...state.graph.nodes import WORD
from ...state.graph.retention import Retention
from ...state.metapaths.metapath import is_initials
from ...state.storage.serialization import StoredValue
from ...state.text.tokenizer import ENGLISH_STOP_WORDS, Tokenizer
from ...state.time.duration import SECOND, Duration
from ..mapping.config import RecordMapping, check_mappings

MAX_TOP_K = 1000
_UNLIMITED_DURATIONS = {"forever", "for ever", "none"}


class LivePath(StoredValue, frozen=True):
    """A meta-path whose PathSim peer lists are updated in every window."""

    STORED_NAME = "live_path"

    path: str
    weights: bool = True
    max_degree: Annotated[int, Meta(ge=1)] | None = None
    work_limit: Annotated[float, Meta(ge=1, le=1e18)] | None = None
    """The maximum number of operations in one update. The default grows with the network."""

    def parse_path(self, types: Any = ()) -> MetaPath:
        """Return the path with its options, expanding initials to `types`. Raises `UsageError` if it is invalid."""
        return MetaPath.parse(self.path, types)._replace(weighted=self.weights, max_degree=self.max_degree)


class Settings(StoredValue, frozen=True):
    """The settings of `docs/settings.md`. Create them with `Settings().replace_values(...)`, which validates."""

    STORED_NAME = "settings"

    window: str | None = None
    max_wait: str | None = None
    classify: tuple[str, ...] = ()
    method: Literal["learned", "sampled"] = "learned"
    min_confidence: Annotated[float, Meta(ge=0, le=1)] = 0.0
    sampled: SampledSettings = SampledSettings()
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    similar: tuple[str | LivePath, ...] = ()
    top_k: Annotated[int, Meta(ge=1, le=MAX_TOP_K)] = 10
    retain: str | dict[str, str] | None = None
    remember_deletes: str | None = None
    stem: str | None = None
    stop_words: tuple[str, ...] | None = None
    mapping: dict[str, RecordMapping] = {}  # noqa: RUF012
    keep_snapshots: Annotated[int, Meta(ge=0)] = 3
    keep_snapshot_days: Annotated[int, Meta(ge=0)] = 3

    def replace_values(self, **changes: Any) -> Settings:
        """Return a copy with `changes` applied. Raises `UsageError`, naming the setting, for an invalid value."""
        for name in "classify", "similar":
            if isinstance(changes.get(name), str):
                changes[name] = [changes[name]]
        current_values = msgspec.to_builtins(self)
        if isinstance(changes.get("sampled"), Mapping):
            changes["sampled"] = current_values["sampled"] | changes["sampled"]
        settings = convert_settings(current_values | changes, Settings)
        classify = tuple(dict.fromkeys(name.strip().lower() for name in settings.classify))
        for name in classify:
            if not name or name == WORD or ":" in name:
                raise UsageError(f"classify: {name!r} is not a node type that can be classified")
        for name, check in (
            ("window", settings.parse_window_duration),
            ("max_wait", settings.get_max_wait_seconds),
            ("retain or remember_deletes", settings.build_retention),
            ("stem", settings.build_tokenizer),
            ("similar", settings.list_live_paths),
            ("mapping", lambda: check_mappings(settings.mapping)),
        ):
            try:
                check()
            except UsageError as error:
                raise UsageError(f"{name}: {error}") from None
        return msgspec.structs.replace(settings, classify=classify)

    def compute_checksums(self) -> dict[str, int]:
        """Return the CRC-32C of each setting that affects results and differs from its default."""
        values, defaults = msgspec.to_builtins(self), msgspec.to_builtins(Settings())
        names = sorted(values.keys() - {"window", "max_wait", "keep_snapshots", "keep_snapshot_days"})
        changed = (name for name in names if values[name] != defaults[name])
        return {name: crc32c(msgspec.json.encode(values[name], order="sorted")) for name in changed}

    def parse_window_duration(self) -> Duration | None:
        """Return the duration of a window, or `None` for `auto`."""
        return None if self.window is None or self.window.lower() == "auto" else Duration.parse(self.window)

    def get_max_wait_seconds(self) -> float:
        """Return `max_wait`, or its default for `window`, in seconds."""
        if self.max_wait is not None:
            return Duration.parse(self.max_wait).approximate_micros() / SECOND
        duration = self.parse_window_duration()
        return 1.0 if duration is None else min(duration.approximate_micros() / SECOND, 60.0)

    def build_retention(self) -> Retention:
        """Return the retention periods that `retain` and `remember_deletes` configure."""
        retain = self.retain if isinstance(self.retain, dict) else {"default": self.retain}
        durations = {name.strip().lower(): _parse_duration(text) for name, text in retain.items()}
        tombstone_ttl = (
            None if self.remember_deletes is None else _parse_duration(self.remember_deletes) or Duration.parse("9999y")
        )
        return Retention(durations.pop("default", None), durations, tombstone_ttl)

    def build_tokenizer(self) -> Tokenizer:
        """Return the tokenizer that `stem` and `stop_words` configure."""
        stem = None if self.stem is None or self.stem.lower() == "none" else self.stem.lower()
        return Tokenizer(ENGLISH_STOP_WORDS if self.stop_words is None else self.stop_words, stem)

    def list_live_paths(self) -> list[LivePath]:
        """Return the entries of `similar`. Raises `UsageError` for an asymmetric path or conflicting options."""
        paths = [LivePath(path) if isinstance(path, str) else path for path in self.similar]
        paths_by_name: dict[str, MetaPath] = {}
        for live_path in paths:
            if not is_initials(expression := live_path.path.strip()):
                (path := live_path.parse_path()).get_half()
                if paths_by_name.setdefault(str(path), path) != path:
                    raise UsageError(f"{path} is given twice, with different options")
            elif len(expression) % 2 == 0 or expression.lower() != expression.lower()[::-1]:
                raise UsageError(f"PathSim needs a round-trip path, and {expression} is not one")
        return paths


def _parse_duration(text: str | None) -> Duration | None:
    return None if text is None or text.strip().lower() in _UNLIMITED_DURATIONS else Duration.parse(text)
