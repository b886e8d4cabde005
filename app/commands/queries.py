"""The commands that query a directory's network."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..console.options import CommandConfig, FormatOption, OutputFormat, with_directory

if TYPE_CHECKING:
    from ...stream import View

_EVENT_FIELDS: str = "kind node name attrs rel src dst record weight since field text label ts"

_MEASURE_HELP = (
    "pathsim (default), path-count, normalized-count, random-walk, symmetric-walk, pairwise-walk, count-ratio, "
    "symmetric-ratio, pagerank or simrank."
)
_TextOption = Annotated[str | None, typer.Option("--text", metavar="TEXT", help="Instead of NODE: a new node's text.")]
_LinksOption = Annotated[
    list[str] | None, typer.Option("--link", metavar="[REL=]NODE", help="What a new node links to.")
]
_TypeOption = Annotated[str | None, typer.Option("--type", metavar="TYPE", help="The new node's type, if ambiguous.")]


class ExportFormat(StrEnum):
    parquet = "parquet"
    csv = "csv"
    graphml = "graphml"


def _open_view(config: CommandConfig) -> View:
    from ...consumers.web.client import open_latest_view

    return open_latest_view(config.directory)


def query_directory(config: CommandConfig, route: str, /, **parameters: Any) -> Any:
    """Return the result of the `@query` at `route` with `parameters`, from the running worker if there is one."""
    from ...consumers.web import client

    return client.run_query(config.directory, route, **parameters)


@with_directory
def classes(
    config: CommandConfig,
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE]...", help="Default: all.")] = None,
    label: Annotated[str | None, typer.Option("--label", metavar="L", help="Only this class.")] = None,
    top: Annotated[int | None, typer.Option(metavar="N", min=1, help="Only the N most confident.")] = None,
    text: _TextOption = None,
    link: _LinksOption = None,
    node_type: _TypeOption = None,
    output_format: FormatOption = None,
) -> None:
    """Show the class of each node of the classified types."""
    from ..console.output import print_table

    query_node = {"text": text, "link": link or None, "type": node_type}
    print_table(
        query_directory(config, "/classes", node=nodes or None, label=label, top=top, **query_node).drop_columns("top"),
        output_format,
    )


@with_directory
def similar(
    config: CommandConfig,
    node: Annotated[str | None, typer.Argument(metavar="[NODE]", help="type:id, or a unique name or id.")] = None,
    path: Annotated[
        str | None, typer.Option("--path", metavar="P", help="A round-trip meta-path, live or not.")
    ] = None,
    embedding: Annotated[
        str | None, typer.Option(metavar="JOB", help="Or: a job or --out directory of vectors.")
    ] = None,
    top_k: Annotated[int | None, typer.Option(metavar="K", help="Default: as for the live paths.")] = None,
    measure: Annotated[str | None, typer.Option(metavar="M", help=_MEASURE_HELP)] = None,
    where: Annotated[list[str] | None, typer.Option(metavar="ATTR=VALUE", help="Only such peers; or != < >.")] = None,
    exclude_path: Annotated[list[str] | None, typer.Option(metavar="P", help="Exclude the peers along P.")] = None,
    text: _TextOption = None,
    link: _LinksOption = None,
    node_type: _TypeOption = None,
    output_format: FormatOption = None,
) -> None:
    """Show a node's most similar peers, by PathSim or another measure."""
    from ..console.output import print_table

    filters = {"where": where or None, "exclude_path": exclude_path or None}
    query_node = {"text": text, "link": link or None, "type": node_type}
    if path is None and embedding is None:
        raise typer.BadParameter("give --path P, or --embedding JOB")
    parameters = {"node": node, "path": path, "top_k": top_k, "measure": measure, **filters, **query_node}
    if embedding is not None and Path(embedding).is_dir():
        # A worker opens only its own jobs, never a directory that a caller names.
        from ...consumers.batch.embeddings import find_similar_by_vector, open_vector_search
        from ...consumers.batch.runs import resolve_result_directory

        search = open_vector_search(resolve_result_directory(config.directory, embedding))
        print_table(find_similar_by_vector(_open_view(config), search, **parameters), output_format)
    else:
        print_table(query_directory(config, "/similar", embedding=embedding, **parameters), output_format)


@with_directory
def keywords(
    config: CommandConfig,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="Words for each labelled type.")] = 20,
    node_type: Annotated[str | None, typer.Option("--type", metavar="TYPE", help="Only this type.")] = None,
    output_format: FormatOption = None,
) -> None:
    """Show the words that discriminate best between classes, by Gini value."""
    from ..console.output import print_message, print_table

    print_table(words := query_directory(config, "/keywords", top=top, type=node_type), output_format)
    if not len(words):
        print_message("No word occurs often enough in the texts of labelled nodes.")


@with_directory
def stats(config: CommandConfig, output_format: FormatOption = None) -> None:
    """Count nodes, edges, texts, labels, rejected events and windows."""
    from ..console.output import print_object

    print_object(query_directory(config, "/stats"), output_format)


@with_directory
def export(
    config: CommandConfig,
    to: Annotated[
        ExportFormat | None, typer.Option(case_sensitive=False, help="Nodes and edges, for other tools.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="PATH", help="With --to: a directory, or a GraphML file.")] = None,
    snapshot: Annotated[str | None, typer.Option(metavar="S", help="With --to: a window's number, or a time.")] = None,
    output_format: FormatOption = None,
) -> None:
    """Write the network as events, which `run` can read; or as Parquet, CSV or GraphML."""
    from ...state import UsageError
    from ..console.output import print_message, print_rows

    if (to is None) != (out is None) or (snapshot and to is None):
        raise UsageError("for files, give both --to and --out; without either, events go to standard output")
    if to is None or out is None:
        print_rows(_open_view(config).export(), list(_EVENT_FIELDS.split()), output_format or OutputFormat.jsonl)
        return
    from ...consumers import exports
    from ...state.snapshot import Snapshot

    view = None if snapshot else _open_view(config)
    source_snapshot = Snapshot(view.network) if view else Snapshot.open(config.directory, snapshot)
    paths = exports.export(
        source_snapshot, out, to.value, view.materialize_classes() if view and view.state.prediction_stores else None
    )
    print_message(f"Wrote {' and '.join(map(str, paths))}.")
