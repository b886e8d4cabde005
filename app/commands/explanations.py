"""The commands that explain results, evaluate the classifier, and suggest nodes to label."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ..console.options import CommandConfig, FormatOption, OutputFormat, with_directory
from .queries import query_directory

_TypeOption = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Only this classified type.")]


@with_directory
def explain(
    config: CommandConfig,
    node: Annotated[str, typer.Argument(metavar="NODE", help="type:id, or a unique name.")],
    other: Annotated[str | None, typer.Argument(metavar="[OTHER]", help="A second node; needs --path.")] = None,
    path: Annotated[str | None, typer.Option("--path", metavar="P", help="A round-trip meta-path.")] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, max=100, help="The maximum length of each list.")] = 5,
    output_format: FormatOption = None,
) -> None:
    """Show why a node has its class, or why two nodes are similar."""
    if (other is None) != (path is None):
        raise typer.BadParameter("give NODE alone for its class, or NODE OTHER --path P for their similarity")
    route = "/explain" if other is None else "/explain/similar"
    _print_report(query_directory(config, route, node=node, other=other, path=path, top=top), output_format)


@with_directory
def suggest(
    config: CommandConfig,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Nodes for each classified type.")] = 10,
    node_type: _TypeOption = None,
    output_format: FormatOption = None,
) -> None:
    """Show the nodes whose labels would be most informative."""
    from ..console.output import print_table

    print_table(query_directory(config, "/suggest", top=top, type=node_type), output_format)


@with_directory
def evaluate(
    config: CommandConfig,
    truth: Annotated[
        Path | None,
        typer.Argument(metavar="[TRUTH.csv]", help="The columns node,label. Default: cross-validate the given labels."),
    ] = None,
    node_type: _TypeOption = None,
    output_format: FormatOption = None,
) -> None:
    """Score the classes: accuracy, macro-F1, coverage, calibration, each class, and the most frequent confusions."""
    from ...consumers.web.client import open_latest_view
    from ...stream import evaluation
    from ..console.output import open_progress_bar

    if truth is not None:
        scores = evaluation.evaluate(open_latest_view(config.directory), evaluation.read_truth(truth), node_type)
    else:
        with open_progress_bar("Cross-validating", 100) as update_progress:
            view = open_latest_view(config.directory)
            scores = evaluation.cross_validate(
                view, node_type, lambda fraction: update_progress(round(100 * fraction), "")
            )
    _print_report(scores, output_format)


def _print_report(report: dict[str, Any], output_format: OutputFormat | None) -> None:
    """Print a `report` that contains lists: as one JSON line, as CSV with numbered keys, or as a table per list."""
    from ..console.output import print_object, print_rows, resolve_format

    lists = {name: value for name, value in report.items() if isinstance(value, list)}
    match resolve_format(output_format):
        case OutputFormat.jsonl:
            print_object(report, output_format)
        case OutputFormat.csv:
            print_object(report | {name: dict(enumerate(rows, 1)) for name, rows in lists.items()}, output_format)
        case OutputFormat.table:
            print_object({name: value for name, value in report.items() if name not in lists}, output_format)
            for name, rows in lists.items():
                if rows:
                    print(f"\n{name.capitalize()}")
                    print_rows(rows, list(rows[0]), output_format)
