"""Route declarations. Parameters, validation and documentation are derived from a function's signature."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from ...state import UsageError
from ...state.common.config import split_validation_error
from ...state.common.errors import format_choices


def describe_field(description: str, **limits: Any) -> Meta:
    """Return `Annotated` metadata for a parameter or field: its `description`, and `limits` such as `ge`."""
    return Meta(description=description, **limits)


NodeName = Annotated[str, describe_field("`type:id`, or a name that only one node has.")]


@dataclass(frozen=True)
class Route:
    """The `function` for `method` and `path`. The server supplies its first parameter, the caller the rest."""

    path: str
    function: Callable[..., Any]
    method: str = "GET"
    inexpensive: bool | Callable[..., bool] = False
    """Whether the cost is independent of the network's size, or a predicate on the view and the arguments."""
    public: bool = False
    """Whether the route needs no token."""
    openapi: Mapping[str, Any] = field(default_factory=dict)
    """Parts of the OpenAPI operation that the signature cannot express."""

    @cached_property
    def parameters(self) -> type[msgspec.Struct]:
        """A struct type with one field for each parameter that the caller supplies."""
        declared_parameters = list(inspect.signature(self.function).parameters.values())[1:]
        caller_parameters = [p for p in declared_parameters if p.kind != p.POSITIONAL_ONLY]
        fields = [(p.name, p.annotation, *(() if p.default is p.empty else [p.default])) for p in caller_parameters]
        return msgspec.defstruct(f"{self.function.__name__}_parameters", fields, kw_only=True)

    @cached_property
    def list_parameters(self) -> set[str]:
        """The names of the parameters that take lists."""
        fields = msgspec.inspect.type_info(self.parameters).fields  # pyright: ignore[reportAttributeAccessIssue]
        return {field_info.name for field_info in fields if _is_list(field_info.type)}

    @cached_property
    def injected_count(self) -> int:
        """The number of leading parameters that the server supplies: the positional-only ones, or else the first."""
        return max(self.function.__code__.co_posonlyargcount, 1)

    def validate_arguments(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Convert `values` to the function's keyword arguments, or raise a `UsageError` that names the invalid one."""
        field_names = self.parameters.__struct_fields__
        for name in values.keys() - field_names:
            hint = format_choices(name, field_names) if field_names else "it takes none"
            raise UsageError(f"{self.path} has no parameter {name[:60]!r}; {hint}")
        try:
            return msgspec.structs.asdict(msgspec.convert(values, self.parameters, strict=False))
        except msgspec.ValidationError as error:
            if missing := re.fullmatch(r"Object missing required field (`.*`)", str(error)):
                raise UsageError(f"{self.path} needs the parameter {missing[1]}") from None
            key_path, cause = split_validation_error(error)
            raise UsageError(f"{key_path[1:]}: {cause}") from None

    def run_query(self, view: Any, directory: Path, arguments: Mapping[str, Any]) -> Any:
        """Return the result of this `@query` on `view`. A positional-only second parameter receives `directory`."""
        return self.function(*(view, directory)[: self.injected_count], **arguments)

    def is_inexpensive(self, view: Any, arguments: Mapping[str, Any]) -> bool:
        """Return whether the cost of this query on `view` with `arguments` is independent of the network's size."""
        return self.inexpensive(view, **arguments) if callable(self.inexpensive) else self.inexpensive


QUERIES: dict[str, Route] = {}


def query[F: Callable[..., Any]](path: str, inexpensive: bool | Callable[..., bool] = False) -> Callable[[F], F]:
    """Register a function of a `View` under `path`; see `Route.inexpensive` for `inexpensive`.

    The function returns a struct, built-in types, or `Annotated[pa.Table, RowStruct]`.
    """

    def register_query(function: F) -> F:
        QUERIES[path] = Route(path, function, inexpensive=inexpensive)
        return function

    return register_query


def _is_list(type_info: Any) -> bool:
    if isinstance(type_info, msgspec.inspect.Metadata):
        return _is_list(type_info.type)
    return isinstance(type_info, msgspec.inspect.CollectionType) or any(map(_is_list, getattr(type_info, "types", ())))
