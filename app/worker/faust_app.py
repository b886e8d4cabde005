"""The Faust apps of a worker. They have no agents, tables or data directories."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import faust
from mode.threads import WorkerThread

# Both libraries log each retry. Failures that matter are reported by this package's own errors.
for _library in "faust", "mode":
    logging.getLogger(_library).addHandler(logging.NullHandler())


class _StatelessApp(faust.App):
    logger = logging.getLogger("faust.app")

    async def on_first_start(self) -> None:
        """Create no data directories."""


class WebApp(_StatelessApp):
    """Runs only Faust's web server."""

    class BootStrategy(faust.App.BootStrategy):  # pyright: ignore[reportIncompatibleVariableOverride]
        # Faust's consumer would manage the offsets, which belong in the checkpoint.
        enable_kafka = False

    logger = _StatelessApp.logger


class _CancellableThread(WorkerThread):
    def run(self) -> None:
        # Faust's consumer thread ends with this error if it is stopped during a broker outage.
        with suppress(asyncio.CancelledError):
            super().run()


class ElectionApp(_StatelessApp):
    """Runs only Faust's consumer, as a member of the app's consumer group."""

    logger = _StatelessApp.logger

    def _new_consumer(self) -> Any:
        consumer: Any = super()._new_consumer()
        consumer._thread.Worker = _CancellableThread
        return consumer
