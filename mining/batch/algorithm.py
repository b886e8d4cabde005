"""The base class of batch algorithms."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Annotated, Any, ClassVar

import msgspec
import numpy as np

from ...state import HinstreamError
from ...state.common.config import convert_settings
from ...state.compute.memory import MIN_CHECKED_BYTES, require_memory
from ...state.compute.thread_pool import THREAD_COUNT, run_in_parallel
from ...state.snapshot import Snapshot
from .result import Result

ProgressCallback = Callable[[float, str], None]
"""Receives the completed fraction, from 0 to 1, and a short message."""
Executor = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]
"""Applies a function to items, like `map`."""


def setting(description: str, **limits: Any) -> msgspec.Meta:
    """Return a setting's annotation: its help `description`, and `limits` of `msgspec.Meta` such as `ge` and `le`."""
    return msgspec.Meta(description=description, **limits)


def require_modules(feature_name: str, extra: str, modules: tuple[str, ...]) -> None:
    """Raise `HinstreamError` with the command that installs `extra` if any of `modules` is missing."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise HinstreamError(
            f"{feature_name} needs {', '.join(missing)}; in a clone of hinstream, run: pip install '.[{extra}]'"
        )


def map_on_threads[Item, Output](function: Callable[[Item], Output], items: list[Item]) -> Iterable[Output]:
    """The default `Executor`: yield `function` of each of `items` in order, computed on the kernel thread pool."""
    for start in range(0, len(items), THREAD_COUNT):
        yield from run_in_parallel([partial(function, item) for item in items[start : start + THREAD_COUNT]])


@dataclass(frozen=True)
class Run:
    """The context of one call of `Algorithm.fit`."""

    rng: np.random.Generator
    progress: ProgressCallback
    previous: Result | None
    """The result of the previous run, if this is a rerun. Its settings and its network may differ."""
    executor: Executor

    def map[Item, Output](
        self, function: Callable[[Item], Output], items: Iterable[Item], progress_message: str = ""
    ) -> list[Output]:
        """Return `function` of each of `items`, computed in parallel. With `progress_message`, report the progress.

        Tasks may run in other processes. So pass a module-level function or a `partial` of one, on arrays, and give
        each task its own generator from `rng.spawn`. A task must not start parallel tasks itself.
        """
        items, outputs = list(items), []
        for output in self.executor(function, items):
            outputs.append(output)
            # Outputs that are each below the threshold of a memory check can exceed the limit together.
            require_memory(MIN_CHECKED_BYTES, "the next part of the result")
            if progress_message:
                self.progress(len(outputs) / len(items), progress_message)
        return outputs


class Algorithm(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A batch algorithm. A subclass's fields and docstring define its `mine` command, its help and its job settings."""

    name: ClassVar[str]
    example: ClassVar[dict[str, Any]] = {}
    """Settings for a small network of authors, papers and venues. The help shows them, and the contract test runs them.
    """
    extra: ClassVar[tuple[str, tuple[str, ...]] | None] = None
    """The name of the optional dependency group that the algorithm needs, and the modules in that group."""

    seed: Annotated[int, setting("The same seed gives the same result.", ge=0, lt=2**32)] = 0

    def fit(
        self,
        snapshot: Snapshot,
        *,
        progress: ProgressCallback = lambda fraction, message: None,
        previous: Result | None = None,
        executor: Executor = map_on_threads,
    ) -> Result:
        """Run on `snapshot`, starting from the result `previous` if given. `executor` runs the tasks of `Run.map`.

        Raises `HinstreamError` for an invalid setting, a missing extra or a network that the algorithm cannot use.
        """
        validated = convert_settings(msgspec.structs.asdict(self), type(self))
        self.require_extra()
        if not snapshot.types:
            raise HinstreamError(f"the network is empty, so {self.name} has no input")
        result = validated._fit(snapshot, Run(np.random.default_rng(validated.seed), progress, previous, executor))
        progress(1.0, "done")
        return result

    @classmethod
    def require_extra(cls) -> None:
        """Raise `HinstreamError` if a module of `extra` is not installed."""
        require_modules(cls.name, *cls.extra or ("", ()))

    def _fit(self, snapshot: Snapshot, run: Run) -> Result:
        """Compute the result for `snapshot`, which is not empty. The settings are already validated."""
        raise NotImplementedError
