"""`hinstream snapshots` and `hinstream mine`, whose subcommands are generated from the algorithms' definitions."""

from typing import Any

import typer
from typer.core import TyperGroup

from ..console.options import CommandConfig, FormatOption, with_directory


class _AlgorithmGroup(TyperGroup):
    """Imports the algorithms lazily, so that `hinstream --help` does not."""

    def list_commands(self, ctx: Any) -> list[str]:
        from ...mining.algorithms import ALGORITHMS

        return sorted(ALGORITHMS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        from ...mining.algorithms import get_algorithm
        from .algorithm import build_algorithm_command

        return build_algorithm_command(get_algorithm(cmd_name))


mine = typer.Typer(name="mine", cls=_AlgorithmGroup, help="Run a batch algorithm on a snapshot.", no_args_is_help=True)


@with_directory
def snapshots(config: CommandConfig, output_format: FormatOption = None) -> None:
    """List the snapshots that `mine` can use."""
    from ...state.graph.snapshot_catalog import choose_snapshot, list_snapshots
    from ..console.output import print_rows

    files = list_snapshots(config.directory) or [choose_snapshot(config.directory)]
    columns = ["window", "time", "taken", "nodes", "edges", "bytes"]
    print_rows(({name: getattr(file, name) for name in columns} for file in files), columns, output_format)
