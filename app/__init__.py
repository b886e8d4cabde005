"""The command line, and the worker that connects the inner layers."""

import resource
from importlib import import_module

# Commands import lazily and in any order, but under this limit `state` must configure pyarrow before its import.
if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
    import_module("..state.common.address_space", __name__)
