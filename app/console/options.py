"""Options that several commands share, and the loading of their values."""

import inspect
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

DEFAULT_DIRECTORY = Path("hinstream-data")


class OutputFormat(StrEnum):
    """The values of `--format`."""

    table = "table"
    jsonl = "jsonl"
    csv = "csv"


def declare_option(name: str, metavar: str | None, description: str) -> Any:
    """Return the Typer option `--name` with `metavar` and `description`, which falls back to `HINSTREAM_NAME`."""
    variable = f"HINSTREAM_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", metavar=metavar, help=description, envvar=variable, show_envvar=False)


FormatOption = Annotated[
    OutputFormat | None, declare_option("format", None, "Default: table on a terminal, jsonl in a pipe.")
]

_DIRECTORY_OPTIONS = {
    "dir": Annotated[
        Path | None, declare_option("dir", "DIR", f"The network's directory. Default: {DEFAULT_DIRECTORY}.")
    ],
    "config": Annotated[Path | None, declare_option("config", "FILE", "A TOML file of settings.")],
}
_ENGINE_OPTIONS = {
    "window": Annotated[
        str | None, declare_option("window", "SPAN", "Window length: 10s, 1h, 1mo, 1y. Default: auto.")
    ],
    "classify": Annotated[list[str] | None, declare_option("classify", "TYPE", "Classify this type. May be repeated.")],
    "similar": Annotated[
        list[str] | None, declare_option("similar", "PATH", "Maintain peers on this meta-path. May be repeated.")
    ],
    "top_k": Annotated[int | None, declare_option("top-k", "K", "Peers per list. Default: 10.")],
    "method": Annotated[
        str | None, declare_option("method", "M", "learned (default), or sampled for DYCOS as published.")
    ],
    "min_confidence": Annotated[
        float | None, declare_option("min-confidence", "P", "Assign no class below this confidence.")
    ],
    "retain": Annotated[
        list[str] | None, declare_option("retain", "[REL=]SPAN", "Expire older entries. May be repeated.")
    ],
    "remember_deletes": Annotated[
        str | None, declare_option("remember-deletes", "SPAN", "Tombstone TTL. Default: as --retain.")
    ],
    "max_wait": Annotated[str | None, declare_option("max-wait", "SPAN", "An event's maximum wait for its window.")],
    "stem": Annotated[str | None, declare_option("stem", "LANGUAGE", "Stem words, e.g. in english. Default: none.")],
    "seed": Annotated[int | None, declare_option("seed", "N", "The classifier's seed. Default: 0.")],
    # It has no environment variable, which would confirm every later mistake too.
    "yes": Annotated[bool | None, typer.Option("--yes", help="Confirm a step that destroys data.")],
}
SECTIONS = ("jobs",)
"""Keys of the settings file that belong to a command, and not to the engine."""


@dataclass(frozen=True)
class CommandConfig:
    """The merged values of options, environment variables and the settings file, in that order of precedence."""

    directory: Path
    settings: dict[str, Any]
    """The engine's settings. Absent keys keep the values stored in the directory."""
    sections: dict[str, Any]
    config_directory: Path = Path()
    """The base directory of relative paths in `sections`."""

    @property
    def yes(self) -> bool:
        """Whether `--yes` was given."""
        return self.settings.get("yes", False)


def with_directory(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--dir` and `--config` to `command`, whose first parameter receives the `CommandConfig`."""
    return _add_options(command, _DIRECTORY_OPTIONS)


def with_engine(command: Callable[..., None]) -> Callable[..., None]:
    """Like `with_directory`, and add the engine's settings to `command` as options."""
    return _add_options(command, _ENGINE_OPTIONS | _DIRECTORY_OPTIONS)


def _add_options(command: Callable[..., None], options: dict[str, Any]) -> Callable[..., None]:
    @wraps(command)
    def run_command(**arguments: Any) -> None:
        flags = {name: value for name in options if (value := arguments.pop(name)) not in (None, [])}
        command(_load_config(flags), **arguments)

    keyword = inspect.Parameter.KEYWORD_ONLY
    shared_parameters = [
        inspect.Parameter(name, keyword, default=None, annotation=annotation) for name, annotation in options.items()
    ]
    command_parameters = list(inspect.signature(command).parameters.values())[1:]
    vars(run_command)["__signature__"] = inspect.Signature(command_parameters + shared_parameters)
    run_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in command_parameters + shared_parameters
    }
    return run_command


def _load_config(flags: dict[str, Any]) -> CommandConfig:
    if flags.keys() <= {"dir"}:
        # With no settings to validate, a command that a running worker serves need not import the engine.
        return CommandConfig(flags.get("dir", DEFAULT_DIRECTORY), {}, {})
    from ...state import UsageError
    from ...stream import Settings

    config_path = flags.pop("config", None)
    try:
        file_settings = (
            _normalize_keys(tomllib.loads(config_path.read_text(encoding="utf-8-sig"))) if config_path else {}
        )
        directory = config_path.parent / str(file_settings.pop("dir")) if "dir" in file_settings else DEFAULT_DIRECTORY
        sections = {name: file_settings.pop(name) for name in SECTIONS if name in file_settings}
        Settings().replace_values(**file_settings)
    except OSError as error:
        raise UsageError(f"cannot read {config_path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{config_path}: {error}") from None
    directory = flags.pop("dir", directory)
    for name in "classify", "similar":
        if name in flags:
            flags[name] = [] if flags[name] == ["none"] else flags[name]
    if "retain" in flags:
        pairs = (text.rpartition("=") for text in flags["retain"])
        flags["retain"] = {relation or "default": duration for relation, _, duration in pairs}
    if "method" in flags:
        flags["method"] = flags["method"].lower()
    confirmation = {"yes": True} if flags.pop("yes", False) else {}
    Settings().replace_values(**(file_settings | flags))
    return CommandConfig(
        directory, file_settings | flags | confirmation, sections, config_path.parent if config_path else Path()
    )


def _normalize_keys(settings: dict[str, Any]) -> dict[str, Any]:
    return {name.lower().replace("-", "_"): value for name, value in settings.items()}
