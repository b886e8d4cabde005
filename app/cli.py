"""The `hinstream` command."""

import atexit
import gc
import logging
import sys
from typing import Annotated, Any

import typer

from .commands import (
    demo,
    erase,
    explanations,
    generate,
    inference,
    kafka,
    maintenance,
    mine,
    queries,
    recommend,
    run,
    serve,
    verify,
)

_HELP_OPTIONS = ["-h", "--help"]

app = typer.Typer(
    help="Live node classes and PathSim peers for a network that changes with a stream of events.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": _HELP_OPTIONS},
)
for command in (
    demo.demo,
    inference.init,
    inference.check,
    run.run,
    serve.serve,
    serve.dashboard,
    kafka.send,
    kafka.tail,
    queries.classes,
    queries.similar,
    inference.paths,
    queries.keywords,
    queries.stats,
    queries.export,
    explanations.explain,
    explanations.suggest,
    explanations.evaluate,
    mine.snapshots,
    recommend.recommend,
    verify.verify,
    verify.repair,
    erase.erase,
    maintenance.backup,
    maintenance.rebuild,
    generate.generate,
    kafka.schema,
):
    app.command()(command)
app.add_typer(mine.mine)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("hinstream"))
        raise typer.Exit


@app.callback()
def _accept_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from .console.output import print_message

        print_message(record.getMessage())


class _PandasBlocker:
    @staticmethod
    def find_spec(fullname: str, path: Any = None, target: Any = None, /) -> None:
        if fullname == "pandas":
            raise ModuleNotFoundError(name=fullname)


def _initialize_arrow_without_pandas() -> None:
    """Arrow tries once, for its first array, to import pandas. That would double the time of a query command."""
    import pyarrow

    sys.meta_path.insert(0, _PandasBlocker)
    try:
        pyarrow.array([])
    finally:
        sys.meta_path.remove(_PandasBlocker)


def _configure_process(arguments: list[str]) -> None:
    """Apply the process-wide settings for the command line `arguments`. Importing the library changes none of them."""
    # Cycle collection while the libraries load, and again at exit, is a quarter of a short command's time.
    # In a worker, the short-lived records of each fetch would trigger one collection after another.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if not arguments or arguments[0].startswith("-") or any(option in arguments for option in _HELP_OPTIONS):
        return
    _initialize_arrow_without_pandas()
    if arguments[0] in ("serve", "demo"):
        from .worker.process import SWITCH_INTERVAL_SECONDS

        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)


def main() -> None:
    """Run the command in `sys.argv`. The exit status is 2 for a usage error and 1 for any other expected error."""
    _configure_process(sys.argv[1:])
    log = logging.getLogger("hinstream")
    log.addHandler(_StderrHandler())
    log.setLevel(logging.INFO)
    try:
        app()
    except SystemExit as exit_request:
        # Typer exits with 1 on a closed pipe, which is no error when the reader is a program such as `head`.
        if not isinstance(exit_request.__context__, BrokenPipeError):
            raise
    except Exception as error:
        from ..state import HinstreamError, UsageError

        if not isinstance(error, HinstreamError | OSError | MemoryError):
            raise
        log.error("error: %s", "out of memory" if isinstance(error, MemoryError) else error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
