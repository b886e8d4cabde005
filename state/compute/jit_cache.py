"""The on-disk cache of compiled kernels. No other module uses numba's private caching interface."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core import caching, types
from numba.core.runtime.nrt import rtsys

_CONSTANT_TYPES = bool, int, float, complex, str, bytes, np.generic, np.dtype, type(None)


def attach_cache(dispatcher: Any, compiler_module: str) -> None:
    """Cache the code of the numba `dispatcher` on disk. `compiler_module` names the module that sets its options."""
    dispatcher._cache = _KernelCache(dispatcher.py_func, compiler_module)


class _ReadOnlyProvidedLocator(caching.UserProvidedCacheLocator):
    def ensure_cache_path(self) -> None:
        pass


class _ReadOnlyInTreeLocator(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        pass


class _CacheImplementation(caching.CompileResultCacheImpl):
    """Prefers a writable directory. Without one, kernels are still loaded from a read-only one, or else compiled."""

    _locator_classes = [  # noqa: RUF012
        caching.UserProvidedCacheLocator,
        caching.InTreeCacheLocator,
        caching.UserWideCacheLocator,
        _ReadOnlyProvidedLocator,
        _ReadOnlyInTreeLocator,
    ]


class _KernelCache(caching.FunctionCache):
    """numba's cache, keyed by every source file and constant that the kernel uses, not only by its own file."""

    _impl_class = _CacheImplementation

    def __init__(self, function: Callable[..., Any], compiler_module: str) -> None:
        super().__init__(function)
        del self._cache_file
        self._compiler_digest = _hash_module(compiler_module)
        # Hash the imported files at import time: an upgrade may replace them while the process runs.
        _hash_imports(function.__module__)

    @cached_property
    def _cache_file(self) -> Any:  # pyright: ignore[reportIncompatibleVariableOverride]
        """Created on first use, when the functions and constants that follow the kernel in its module exist."""
        parts = _describe_value(self._py_func, _get_package(self._py_func.__module__), (), set())
        digest = hashlib.sha256(b"\0".join([self._compiler_digest, *parts])).hexdigest()
        # The digest is in the file names, as numba rewrites an index before the stale code that it points to.
        return caching.IndexDataCacheFile(self._cache_path, f"{self._impl.filename_base}.{digest[:16]}", digest)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # numba identifies a named tuple by its class and item types, so it would miss reordered fields.
        return *super()._index_key(sig, codegen), tuple(_iter_field_names(sig))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # The base method initializes the entire compiler first, which slows a short command by 50%.
        rtsys.initialize(target_context)
        try:
            return self._load_overload(sig, target_context)
        except OSError, EOFError, pickle.UnpicklingError:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            self._save_overload(sig, data)


def _describe_value(value: Any, package: str, names: tuple[str, ...], visited: set[int]) -> Iterator[bytes]:
    """Yield everything that `value` contributes to machine code. `names` are the attributes that its caller reads."""
    if isinstance(value, _CONSTANT_TYPES):
        yield repr(value).encode()
    elif isinstance(value, np.ndarray):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _describe_value(item, package, names, visited)
    elif _get_package(module_name := _get_module_name(value := inspect.unwrap(value))) == package:
        yield _hash_module(module_name) + getattr(value, "__qualname__", "").encode()
        if isinstance(value, ModuleType):
            for name in filter(vars(value).__contains__, names):
                other_names = tuple(other for other in names if other != name)
                yield from _describe_value(vars(value)[name], package, other_names, visited)
        elif isinstance(value, FunctionType) and id(value) not in visited:
            visited.add(id(value))
            names = tuple(dict.fromkeys(_iter_names(value.__code__)))
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            used += [cell.cell_contents for cell in value.__closure__ or ()]
            yield from _describe_value((*used, value.__defaults__), package, names, visited)


def _iter_field_names(argument_types: Any) -> Iterator[str]:
    for argument_type in argument_types:
        if isinstance(argument_type, types.BaseTuple):
            yield from getattr(argument_type, "fields", ())
            yield from _iter_field_names(argument_type)


def _iter_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _get_module_name(value: Any) -> str:
    return value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""


def _get_package(module_name: str) -> str:
    return module_name.partition(".")[0]


@cache
def _hash_imports(module_name: str) -> None:
    for name in {module_name, *map(_get_module_name, vars(sys.modules[module_name]).values())}:
        if _get_package(name) == _get_package(module_name):
            _hash_module(name)


@cache
def _hash_module(module_name: str) -> bytes:
    file_name = getattr(sys.modules[module_name], "__file__", None)
    return hashlib.sha256(Path(file_name).read_bytes()).digest() if file_name else b""
