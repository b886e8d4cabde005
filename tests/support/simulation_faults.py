"""The simulation's crashes and damaged files."""

import os
import shutil
import stat
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from support.damage import flip_bit, truncate_file

_CRASH_POINTS = "open", "fsync", "replace", "rename", "link", "unlink"


class InlineExecutor(Executor):
    """Runs checkpoints on the caller's thread, so that a seed determines the order of all writes."""

    def __init__(self, *arguments, **options):
        pass

    def submit(self, function, /, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def copy_directory(source, target):
    """Copy with hard links preserved. Return the copies by the inode of their original."""
    copies = {}

    def copy_file(original, copy):
        if (first := copies.setdefault(Path(original).stat().st_ino, Path(copy))) == Path(copy):
            shutil.copyfile(original, copy)
        else:
            os.link(first, copy)

    shutil.copytree(source, target, copy_function=copy_file)
    return copies


@contextmanager
def capture_crash(directory, image, rng):
    """Leave in `image` what a kill at a random system call of the block would leave of `directory`.

    An exception would run cleanup code, which a kill does not. At an fsync, the preceding write may be partial.
    Yields a list that receives the name of the call. Without any call there is no `image`.
    """
    synced_sizes = {path.stat().st_ino: path.stat().st_size for path in list_files(directory)}
    crash_point, call_count, is_copying = [], 0, False

    def capture_image(name, arguments):
        shutil.rmtree(image, ignore_errors=True)
        copies = copy_directory(directory, image)
        crash_point[:] = [name]
        if name == "fsync" and stat.S_ISREG((status := os.fstat(arguments[0])).st_mode) and rng.random() < 0.6:
            start = min(synced_sizes.get(status.st_ino, 0), status.st_size)
            truncate_file(copies[status.st_ino], rng.randint(start, status.st_size))
            crash_point[:] = ["write"]

    def intercept_call(name, function):
        def call(*arguments, **options):
            nonlocal call_count, is_copying
            if not is_copying:
                call_count += 1
                # Reservoir sampling, as the number of calls is unknown.
                if rng.randrange(call_count) == 0:
                    is_copying = True
                    capture_image(name, arguments)
                    is_copying = False
                if name == "fsync":
                    status = os.fstat(arguments[0])
                    synced_sizes[status.st_ino] = status.st_size
            return function(*arguments, **options)

        return call

    with ExitStack() as patches:
        for name in _CRASH_POINTS:
            patches.enter_context(patch.object(os, name, intercept_call(name, getattr(os, name))))
        yield crash_point


class Damage(NamedTuple):
    kind: str
    path: Path
    contents: bytes | None
    """The damaged bytes, or `None` after a deletion."""
    links: list[Path]
    """All names of the file."""

    def is_named_in(self, message):
        """The name of a deleted file can be unknowable, so its directory counts, as does a file beside it."""
        if self.contents is None and self.path.parent.name in ("checkpoints", "log", "file-journal"):
            return str(self.path.parent) in message
        return any(str(path) in message for path in self.links)


def damage_random_file(directory, rng):
    """Flip a bit in, truncate or delete a stored file. Each top-level entry of `directory` is equally likely."""
    paths = [path for path in list_files(directory) if path.stat().st_size and "damaged" not in path.parts]
    groups = {}
    for path in paths:
        groups.setdefault(path.relative_to(directory).parts[0], []).append(path)
    path = rng.choice(rng.choice([*groups.values(), groups.get("feed", paths)]))
    kind, contents = rng.choice(["flip", "flip", "truncate", "truncate", "delete"]), path.read_bytes()
    links = [other for other in paths if other.samefile(path)]
    if kind == "delete":
        path.unlink()
        return Damage(kind, path, None, [path])
    if kind == "flip":
        flip_bit(path, rng.choice([0, -1, *(rng.randrange(len(contents)) for _ in range(6))]), rng.randrange(8))
    else:
        offset = rng.randrange(len(contents))
        truncate_file(path, rng.choice([0, offset, offset, contents.rfind(b"\n", 0, offset) + 1]))
    return Damage(kind, path, path.read_bytes(), links)
