"""The contract of a `SourceFactory`: stopping at any position and resuming gives the same events."""

from collections import Counter
from itertools import pairwise

from hinstream.stream import Engine
from hinstream.stream.sources.merge import iter_batches


def list_events(batch):
    """Return a comparable tuple for each event of `batch`, rejected ones included."""
    events = batch.events
    strings = (column.to_pylist() for column in (events.node, events.dst, events.tag, events.body, events.record))
    numbers = (column.tolist() for column in (events.kind, events.delete, events.ts, events.weight))
    return list(zip(*strings, *numbers, strict=True))


def replay_in_steps(create_factory, positions, **settings):
    """Read from each of `positions` to the next into a new engine, and return the events and the engine."""
    engine, events = Engine(**settings), []
    engine.advance_positions(positions[0])
    for start, stop in pairwise(positions):
        factory = create_factory(engine)
        factory.apply_settings(engine.view.settings)
        for batch in iter_batches(factory.open_source(start, stop)):
            events += list_events(batch)
            list(engine.process_batch(batch))
        engine.flush()
    return events, engine


def assert_resumable(create_factory, positions, is_ordered=True, **settings):
    """Assert the contract at each of the ascending `positions`, and return the events from the first to the last.

    `create_factory` takes the engine. Without `is_ordered`, as for several partitions, the events' order may differ.
    """
    first, *intermediate, last = positions
    assert intermediate
    expected, reference = replay_in_steps(create_factory, [first, last], **settings)
    assert expected
    normalize = list if is_ordered else Counter
    for stops in [*([position] for position in positions), intermediate]:
        actual, engine = replay_in_steps(create_factory, [first, *stops, last], **settings)
        assert normalize(actual) == normalize(expected), f"the events differ after stopping at {stops}"
        assert engine.state.positions == reference.state.positions
        assert Counter(map(str, engine.view.export())) == Counter(map(str, reference.view.export()))
    return expected
