"""Damaging stored files, and comparing directories."""


def flip_bit(path, offset, bit=0):
    """A negative `offset` counts from the end. The file is changed in place, so its hard links see the change."""
    with path.open("r+b") as file:
        offset = file.seek(offset % path.stat().st_size)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


def truncate_file(path, size):
    with path.open("r+b") as file:
        file.truncate(size)


CORRUPTIONS = {
    "first-byte": lambda path: flip_bit(path, 0),
    "middle": lambda path: flip_bit(path, path.stat().st_size // 2),
    "last-record": lambda path: flip_bit(path, -3),
    "last-byte": lambda path: flip_bit(path, -1),
    "halved": lambda path: truncate_file(path, path.stat().st_size // 2),
    "emptied": lambda path: truncate_file(path, 0),
}


def read_tree(directory):
    """Return the contents of all files but the lock, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != "lock")
    return {str(path.relative_to(directory)): path.read_bytes() for path in paths}


def read_quarantined(directory):
    return list(read_tree(directory / "damaged").values())
