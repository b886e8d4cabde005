"""Loading a kernel blocks the stream and every query, so a worker loads them before it is ready."""

from ...stream import Engine, Settings
from ...stream.inputs.synthetic import SyntheticBibliography

_EVENT_COUNT, _WINDOW_COUNT, _WINDOW_SIZE = 1200, 4, 30


def load_kernels(settings: Settings) -> None:
    """Run a temporary network through a bulk load and some small windows, with the algorithms of `settings`."""
    similar, classify = ["author-paper-author"][: len(settings.similar)], ["paper"][: len(settings.classify)]
    engine = Engine(similar=similar, classify=classify, method=settings.method)
    lines = [line for chunk in SyntheticBibliography(_EVENT_COUNT) for line in chunk]
    bulk_size = _EVENT_COUNT - _WINDOW_SIZE * _WINDOW_COUNT
    starts = range(bulk_size, _EVENT_COUNT, _WINDOW_SIZE)
    for chunk in lines[:bulk_size], *(lines[start : start + _WINDOW_SIZE] for start in starts):
        engine.send(chunk)
        list(engine.close_window())
