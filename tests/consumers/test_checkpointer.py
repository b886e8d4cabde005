"""Checkpoints on request."""

from hinstream.consumers import Pipeline
from hinstream.stream import View
from support.events import make_node

TIMEOUT_SECONDS = 60


def test_request_is_resolved_by_the_first_checkpoint_that_contains_its_window(tmp_path):
    with Pipeline(tmp_path) as pipeline:
        assert pipeline.checkpointer.request_checkpoint(0).result(0) == 0
        future = pipeline.checkpointer.request_checkpoint(1)
        pipeline.flush()
        assert not future.done()
        assert not future.cancel()
        pipeline.send([make_node("n:1")])
        pipeline.flush()
        assert future.result(TIMEOUT_SECONDS) == View.open(tmp_path).stats()["windows"] == 1


def test_request_is_resolved_with_none_if_the_pipeline_closes_first(tmp_path):
    pipeline = Pipeline(tmp_path)
    future = pipeline.checkpointer.request_checkpoint(1)
    pipeline.close(finish=False)
    assert future.result(0) is None
    assert pipeline.checkpointer.request_checkpoint(1).result(0) is None
