"""Cached kernels load without numba's compiler, are never stale, and are optional."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hinstream.app.worker.warm_up import load_kernels
from hinstream.stream import Settings

QUERY_THEN_LOAD_ALL = """
import gc, importlib, pkgutil, sys
from numba.core.registry import CPUDispatcher
import hinstream.mining, hinstream.stream

engine = hinstream.stream.Engine()
engine.send([{"kind": "edge", "rel": "writes", "src": f"author:{name}", "dst": "paper:1"} for name in "ab"])
engine.flush()
print(engine.view.similar("author:a", "APA")["node"][0], "numba.np.arraymath" in sys.modules)

for module in pkgutil.walk_packages(hinstream.mining.__path__, "hinstream.mining."):
    if ".biane" not in module.name:
        importlib.import_module(module.name)
loaded = 0
for kernel in [value for value in gc.get_objects() if isinstance(value, CPUDispatcher)]:
    if kernel.__module__.startswith("hinstream"):
        for signature, *_ in kernel._cache._cache_file._load_index():
            loaded += kernel._cache.load_overload(signature, kernel.targetctx) is not None
print(loaded)
"""


def test_every_cached_kernel_loads_without_the_compiler():
    load_kernels(Settings(classify=("paper",), similar=("APA",)))
    for _ in "may compile", "only loads":
        output = subprocess.check_output([sys.executable, "-c", QUERY_THEN_LOAD_ALL], text=True)
    peer, has_compiler, loaded = output.split()
    assert (peer, has_compiler) == ("author:b", "False")
    assert int(loaded) > 30


KERNEL_HEADER = "from hinstream.state.compute.jit import kernel\n"
SOURCE_BY_MODULE = {
    "__init__": "",
    "constants": "OFFSET = 100\n",
    "unrelated": "def describe(): return 1\n",
    "inner": f"{KERNEL_HEADER}@kernel\ndef get_base(): return 1\n",
    "middle": f"{KERNEL_HEADER}from .inner import get_base\n@kernel\ndef add_ten(): return get_base() + 10\n",
    "outer": f"""{KERNEL_HEADER}
from . import middle
from .constants import OFFSET
from .unrelated import describe
@kernel
def compute(): return middle.add_ten() + add_offset()
@kernel
def add_offset(): return OFFSET
""",
}
RUN_KERNEL = "from sample.outer import compute; print(compute(), len(compute.stats.cache_misses))"


@pytest.fixture
def package(tmp_path):
    (tmp_path / "sample").mkdir()
    for name, source in SOURCE_BY_MODULE.items():
        (tmp_path / "sample" / f"{name}.py").write_text(source)
    return tmp_path / "sample"


def run_kernel(package, prelude="", **variables):
    """Return the kernel's result, and whether it was compiled."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parent / "cache")} | variables
    command = [sys.executable, "-B", "-c", f"{prelude}\n{RUN_KERNEL}"]
    result, miss_count = subprocess.check_output(command, cwd=package.parent, env=environment).split()
    return int(result), int(miss_count) > 0


def test_only_changes_to_used_files_recompile(package):
    assert run_kernel(package) == (111, True)
    for name, expected in ("unrelated", (111, False)), ("inner", (112, True)), ("constants", (212, True)):
        (package / f"{name}.py").write_text(SOURCE_BY_MODULE[name].replace("1", "2"))
        assert run_kernel(package) == expected


def test_reordered_named_tuple_fields_recompile(package):
    (package / "outer.py").write_text(
        f"{KERNEL_HEADER}from .constants import PAIR\n@kernel\ndef get_left(pair): return pair.left\n"
        "compute = lambda: get_left(PAIR)\ncompute.stats = get_left.stats\n"
    )
    for fields, expected in ("left right", (1, True)), ("left right", (1, False)), ("right left", (2, True)):
        source = f"from collections import namedtuple\nPair = namedtuple('Pair', {fields!r})\nPAIR = Pair(1, 2)\n"
        (package / "constants.py").write_text(source)
        assert run_kernel(package) == expected


def test_only_jit_cache_uses_private_numba_cache():
    root, pattern = Path(__file__).parents[2], re.compile(r"numba\.core(\.| import .*)caching|(?<!self)\._cache\b")
    paths = [
        path for layer in ("state", "mining", "stream", "consumers", "app") for path in (root / layer).rglob("*.py")
    ]
    assert [path.name for path in paths if pattern.search(path.read_text(encoding="utf-8"))] == ["jit_cache.py"]


def test_truncated_cache_is_replaced(package):
    run_kernel(package)
    for path in (package.parent / "cache").rglob("*.nb?"):
        path.write_bytes(path.read_bytes()[:30])
    assert [run_kernel(package), run_kernel(package)] == [(111, True), (111, False)]


def test_kernels_run_without_cache_directory(package):
    # A regular file at each directory's path also stops the superuser.
    (blocker := package / "__pycache__").touch()
    variables = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], str(blocker))
    assert run_kernel(package, **variables) == (111, True)
    assert not list(package.parent.rglob("*.nbi"))


def test_kernels_load_from_read_only_directory(package):
    run_kernel(package)
    # numba probes a directory with a temporary file, and file modes do not stop the superuser.
    fail_probes = "import tempfile\ndef fail(**_): raise PermissionError\ntempfile.TemporaryFile = fail"
    assert run_kernel(package, fail_probes) == (111, False)
