"""The synthetic demo stream, which needs no download."""

from collections.abc import Iterator
from itertools import chain

from ...stream.inputs.synthetic import SyntheticBibliography
from .replay import DemoStream

_EVENT_COUNT = 1_500_000
_TOPICS_BY_AREA = {
    **{"learning": 8, "databases": 6, "security": 5, "networks": 4},
    **{"graphics": 3, "languages": 2, "robotics": 2, "theory": 1},
}
_INVALID_EVENT_INTERVAL = 15_000
_INVALID_EVENTS = (
    b'{"kind":"edge","rel":"cites","src":"paper:12","dst":"4711"}\n',
    b'{"kind":"edge","rel":"writes","src":"author:3","dst":"paper:8","weight":-1}\n',
    b'{"kind":"label","node":"paper:5","label":"theory","ts":"last Tuesday"}\n',
)


def create_stream() -> DemoStream:
    """Return a synthetic bibliography with a few invalid events."""
    return DemoStream(
        "Demo: a synthetic bibliography in which a tenth of the papers have a label, and a few events are invalid.",
        {"classify": ["paper"], "similar": ["author-paper-author", "venue-paper-author-paper-venue"]},
        _iter_lines(),
    )


def _iter_lines() -> Iterator[bytes]:
    areas = [area for area, topic_count in _TOPICS_BY_AREA.items() for _ in range(topic_count)]
    papers = SyntheticBibliography(
        _EVENT_COUNT,
        delete_fraction=0.03,
        venue_count=2 * len(areas),
        areas=areas,
        off_topic_probability=0.35,
        vocabulary_size=10,
    )
    for index, line in enumerate(chain.from_iterable(papers)):
        if index % _INVALID_EVENT_INTERVAL == 0:
            yield _INVALID_EVENTS[index // _INVALID_EVENT_INTERVAL % len(_INVALID_EVENTS)]
        yield line
