"""`hinstream serve`."""

from typing import Annotated

from ..console.options import CommandConfig, declare_option, with_directory, with_engine
from .kafka import KafkaOption, NameOption

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 6066
HostOption = Annotated[str, declare_option("host", "ADDRESS", "The address to listen on.")]
PortOption = Annotated[int, declare_option("port", "PORT", "The port to listen on; 0 selects a free one.")]
TokenOption = Annotated[
    str | None,
    declare_option("token", "SECRET", "The bearer token; prefer HINSTREAM_TOKEN. Default: one created in DIR/token."),
]
NoAuthOption = Annotated[
    bool, declare_option("no-auth", None, "Let every user of this machine read and post. Loopback only.")
]


@with_engine
def serve(
    config: CommandConfig,
    kafka: KafkaOption = None,
    name: NameOption = None,
    start_from: Annotated[
        str | None,
        declare_option(
            "start-from", "WHEN", "The initial input position: earliest, latest or a time. Default: offset 0."
        ),
    ] = None,
    accept_gap: Annotated[
        bool, declare_option("accept-gap", None, "Continue although Kafka has lost or deleted records.")
    ] = False,
    memory_limit: Annotated[
        str | None,
        declare_option(
            "memory-limit", "SIZE", "Suspend paths, reject queries and pause input near this, e.g. 8GB. Default: all."
        ),
    ] = None,
    host: HostOption = DEFAULT_HOST,
    port: PortOption = DEFAULT_PORT,
    token: TokenOption = None,
    no_auth: NoAuthOption = False,
) -> None:
    """Run the worker: read events from Kafka or HTTP, and serve feeds, queries, metrics and the dashboard."""
    from ...consumers.batch.job_config import parse_size, read_jobs
    from ...consumers.web.jobs import attach_jobs
    from ...consumers.web.server import attach_web_server
    from ..console.output import print_message
    from ..worker.kafka_options import KafkaOptions
    from ..worker.worker import Worker

    limit_bytes = None if memory_limit is None else parse_size(memory_limit)
    options = KafkaOptions.from_arguments(config.directory, kafka, name, start_from, accept_gap)
    worker = Worker(config.directory, config.settings, host=host, port=port, kafka=options, memory_limit=limit_bytes)
    jobs = read_jobs(config.directory, config.sections.get("jobs"), config.config_directory)
    context = attach_web_server(worker, token, no_auth)
    attach_jobs(context, jobs)

    def print_addresses() -> None:
        token_lines = [f"  Token:      {context.auth.token_path}"] if context.auth.token_path else []
        print_message(
            f"Serving {config.directory} on {worker.url}",
            f"  Dashboard:  {context.create_startup_link()}",
            *token_lines,
        )

    worker.on_ready.append(print_addresses)
    worker.run()


@with_directory
def dashboard(config: CommandConfig) -> None:
    """Print a link that signs a browser in to the running worker's dashboard. It works once, within an hour."""
    from ...consumers.web.client import request_sign_in_link
    from ...state import HinstreamError

    if (link := request_sign_in_link(config.directory)) is None:
        raise HinstreamError(f"no worker is serving {config.directory}; start `hinstream serve`, or give its --dir")
    print(link)
