"""The arXiv's first six years, from Paperscape's files."""

import logging
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pooch

from ...state import HinstreamError
from ..console.output import print_message
from .replay import DemoStream

SOURCE_URL = "https://raw.githubusercontent.com/paperscape/paperscape-data/d4ef32fed34f5320716e80e9b69b54eb1c9fb476/"
CREDIT = "Data: Damien P. George and Rob Knegjens, Paperscape (paperscape.org), under the ODbL 1.0."
CHECKSUMS = {
    "pscp-1991.csv": "9a5a4b009a7df864a5728e56ce8d67c793f31914fa0a6293719876e9ff2da3de",
    "pscp-1992.csv": "945e5154a8f49b5dcab92086df5cdf92743d45462a7d8a53c5fd4b7c1c972646",
    "pscp-1993.csv": "2f9559a1e477dc7e9fd3cb81dce7ff690927e22b14a1e732f23726173b779790",
    "pscp-1994.csv": "3c485dd7b30a033252215d7bef44dfa3f9fa7a5da2d9737f1eb22601c0f3d287",
    "pscp-1995.csv": "7c74cf18233d3f4bbd697d145c25fe452f1c10eaf75e35e77ab02e490b74baab",
    "pscp-1996.csv": "c1d2d00cf4ab83a3312f439c47a2854066ecde99ef17e73802311bdbe925ae94",
}
_LABEL_INTERVAL = 10


class ArxivPaper(NamedTuple):
    month: str
    id: str
    archive: str
    references: list[str]
    authors: list[str]
    title: str


def create_stream(source: str | None = None) -> DemoStream:
    """Return the arXiv stream, downloading its files from the mirror `source` or from `SOURCE_URL`."""
    files = download_files(source or SOURCE_URL, Path(pooch.os_cache("hinstream")) / "paperscape", CHECKSUMS)
    return DemoStream(
        f"Demo: arXiv from 1991 to 1996, with the subject of one paper in ten given. {CREDIT}",
        {"classify": ["paper"], "similar": ["author-paper-author", "paper-[cites>]-paper-[<cites]-paper"]},
        (msgspec.json.encode(event) + b"\n" for event in iter_events(files)),
    )


def download_files(source: str, cache_directory: Path, checksums: Mapping[str, str]) -> list[Path]:
    """Return the paths of the files in `checksums`, fetched from `source` unless `cache_directory` has them.

    Raises `HinstreamError` if a download fails or its SHA-256 differs; such a file is not stored.
    """
    pooch.get_logger().setLevel(logging.WARNING)
    files = pooch.create(cache_directory, source, registry=dict(checksums))
    for name in checksums:
        if not (cache_directory / name).exists():
            print_message(f"Downloading {name} to {cache_directory}")
        try:
            files.fetch(name)
        except (OSError, ValueError) as error:
            raise HinstreamError(
                f"cannot download {files.get_url(name)}: {error}\n"
                f"Put the file in {cache_directory} yourself, name a mirror with --source, or run `hinstream demo`, "
                "which downloads nothing"
            ) from None
    return [cache_directory / name for name in checksums]


def iter_events(files: Iterable[Path]) -> Iterator[dict[str, Any]]:
    """Yield the events of `files` in order of month, omitting citations of papers that are not in them."""
    papers = sorted((paper for file in files for paper in _read_papers(file)), key=lambda paper: paper.month)
    paper_ids, seen_authors = {paper.id for paper in papers}, set[str]()
    for paper in papers:
        node, time = f"paper:{paper.id}", {"ts": f"{paper.month}-01"}
        yield {"kind": "node", "node": node, "name": paper.title} | time
        yield {"kind": "text", "node": node, "field": "title", "text": paper.title} | time
        for author in paper.authors:
            if author not in seen_authors:
                seen_authors.add(author)
                yield {"kind": "node", "node": f"author:{author}", "name": author} | time
            yield {"kind": "edge", "rel": "writes", "src": f"author:{author}", "dst": node} | time
        for cited in paper.references:
            if cited in paper_ids and cited != paper.id:
                yield {"kind": "edge", "rel": "cites", "src": node, "dst": f"paper:{cited}"} | time
        if zlib.crc32(paper.id.encode()) % _LABEL_INTERVAL == 0:
            yield {"kind": "label", "node": node, "label": paper.archive} | time


def _read_papers(file: Path) -> Iterator[ArxivPaper]:
    for line in file.read_text(encoding="utf-8").split("\n"):
        if line.strip() and not line.startswith("#"):
            arxiv_id, categories, _, _, references, authors, title = line.split(";", 6)
            number, archive = arxiv_id.partition("/")[2], categories.split(",")[0].partition(".")[0]
            cited, author_names = ([*filter(None, map(str.strip, names.split(",")))] for names in (references, authors))
            yield ArxivPaper(f"19{number[:2]}-{number[2:4]}", arxiv_id, archive, cited, author_names, title.strip())
