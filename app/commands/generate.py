"""`hinstream generate`."""

import sys
from typing import Annotated

import typer


def generate(
    events: Annotated[int, typer.Option(metavar="N", min=0, help="The number of events to write.")],
    seed: Annotated[int, typer.Option(metavar="S", min=0, help="The same seed gives the same stream.")] = 0,
) -> None:
    """Write a synthetic bibliographic stream with skewed degrees, drift and deletes."""
    from ...stream.inputs.synthetic import SyntheticBibliography
    from ..console.output import open_progress_bar

    event_count = 0
    with open_progress_bar("Generating", events) as update_progress:
        for lines in SyntheticBibliography(events, seed=seed):
            sys.stdout.buffer.write(b"".join(lines))
            update_progress(event_count := event_count + len(lines), "")
