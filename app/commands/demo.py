"""`hinstream demo`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .serve import DEFAULT_HOST, DEFAULT_PORT, HostOption, NoAuthOption, PortOption, TokenOption


class DemoDataset(StrEnum):
    synthetic = "synthetic"
    arxiv = "arxiv"


def demo(
    data: Annotated[
        DemoDataset, typer.Argument(help="arxiv downloads 8 MB of real data, once.")
    ] = DemoDataset.synthetic,
    rate: Annotated[int, typer.Option(metavar="N", min=1, max=500_000, help="Events per second.")] = 1500,
    directory: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="A new directory to keep. Default: a temporary one.")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="URL", help="A mirror of the arxiv files.")] = None,
    host: HostOption = DEFAULT_HOST,
    port: PortOption = DEFAULT_PORT,
    token: TokenOption = None,
    no_auth: NoAuthOption = False,
) -> None:
    """Run the worker on a sample stream, and show it on the dashboard. It needs no Kafka."""
    import shlex
    import tempfile
    from contextlib import nullcontext

    from ...consumers.web.server import attach_web_server
    from ...state import UsageError
    from ..console.output import print_message
    from ..demo.replay import DemoReplay
    from ..worker.worker import Worker

    if directory is not None and directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} is not empty, and the demo's events must not mix with yours; name a new --dir")
    if data == DemoDataset.arxiv:
        from ..demo import arxiv

        stream = arxiv.create_stream(source)
    else:
        from ..demo import synthetic

        stream = synthetic.create_stream()
    with (
        nullcontext(directory)
        if directory
        else tempfile.TemporaryDirectory(prefix="hinstream-demo-") as network_directory
    ):
        worker = Worker(Path(network_directory), stream.settings, host=host, port=port)
        context = attach_web_server(worker, token, no_auth)
        replay = DemoReplay(context, stream, rate)

        def print_instructions() -> None:
            print_message(*stream.description.splitlines(), "", f"  Dashboard:  {context.create_startup_link()}")
            print_message(f"  Or query:   hinstream classes --top 10 --dir {shlex.quote(str(network_directory))}", "")
            print_message("Processing the first window. The first run after installing compiles its kernels now.")

        worker.on_listening.append(print_instructions)
        try:
            worker.run()
        finally:
            replay.stop()
