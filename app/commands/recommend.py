"""`hinstream recommend`."""

from typing import Annotated

import typer

from ..console.options import CommandConfig, FormatOption, with_directory


@with_directory
def recommend(
    config: CommandConfig,
    model: Annotated[str, typer.Option("--model", metavar="JOB|OUT", help="A job's name, or the --out of `mine`.")],
    node: Annotated[str | None, typer.Argument(metavar="[NODE]", help="type:id, or a unique name.")] = None,
    other: Annotated[str | None, typer.Argument(metavar="[OTHER]", help="Score only this pair.")] = None,
    top_k: Annotated[int, typer.Option(metavar="K", help="The maximum number of suggestions.")] = 10,
    within: Annotated[str | None, typer.Option(metavar="D", help="pathpredict-when: probability within D.")] = None,
    quantiles: Annotated[
        list[float] | None,
        typer.Option("--quantile", metavar="U", help="pathpredict-when: of waiting time. Repeatable."),
    ] = None,
    text: Annotated[
        str | None,
        typer.Option("--text", metavar="TEXT", help="cluscite: a manuscript's text; - reads standard input."),
    ] = None,
    links: Annotated[
        list[str] | None, typer.Option("--link", metavar="NODE", help="cluscite: its author or venue. Repeatable.")
    ] = None,
    output_format: FormatOption = None,
) -> None:
    """Query a model of pathpredict, pathpredict-when, heterec or cluscite."""
    from ...consumers.batch.recommender import Recommender
    from ...consumers.batch.runs import resolve_result_directory
    from ...mining.supervised.model import MAX_TEXT_LENGTH
    from ..console.output import print_message, print_table

    recommender = Recommender.open(resolve_result_directory(config.directory, model))
    if text == "-":
        text = typer.get_text_stream("stdin", "utf-8", "replace").read(MAX_TEXT_LENGTH + 1)
    suggestions = recommender.recommend(
        node, other, top_k=top_k, within=within, quantiles=quantiles, text=text, links=links
    )
    for message in (suggestions.schema.metadata or {}).values():
        print_message(message.decode())
    print_table(suggestions, output_format)
