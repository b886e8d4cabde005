"""Decode COUNT records of a topic with a peer, and print the seconds and CPU seconds from the first to the last."""

import os
import sys
import time

peer, address, topic, count = *sys.argv[1:4], int(sys.argv[4])
seen, start = 0, ()


def count_event(event: object) -> None:
    global seen, start
    seen, start = seen + 1, start or (time.perf_counter(), time.process_time())
    if seen == count:
        os.write(1, f"\n{time.perf_counter() - start[0]} {time.process_time() - start[1]}\n".encode())
        os._exit(0)


if peer == "quix":
    from quixstreams import Application

    quix = Application(address, consumer_group="quix", auto_offset_reset="earliest", loglevel="ERROR")
    quix.dataframe(quix.topic(topic, value_deserializer="json")).update(count_event)
    quix.run()
else:
    import faust

    app = faust.App("faust", broker=f"kafka://{address}", web_enabled=False)

    @app.agent(app.topic(topic, value_serializer="json"))
    async def agent(events: faust.StreamT) -> None:
        async for event in events:
            count_event(event)

    faust.Worker(app, loglevel="error", quiet=True, redirect_stdouts=False).execute_from_commandline()
