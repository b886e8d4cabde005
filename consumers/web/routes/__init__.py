"""Routes that need the running worker, and not only a view. Every module here is imported automatically."""

from importlib import import_module
from pkgutil import iter_modules

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
