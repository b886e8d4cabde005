"""Makes one aiokafka consumer return its decoder's records, without copying each into a `ConsumerRecord`.

The copy takes a third of the time that aiokafka spends on a small record. No public hook avoids it, because
deserializers run inside it. A raw record has `offset`, `timestamp`, `key`, `value` and `headers`.
"""

from collections import OrderedDict
from typing import Any

from aiokafka.consumer.fetcher import FetchResult


class _RawFetchResults(OrderedDict[Any, Any]):
    """The fetcher's pending results by partition. Each decodes lazily, so it can be adjusted as it is stored."""

    def __setitem__(self, partition: Any, result: Any) -> None:
        if isinstance(result, FetchResult):
            partition_records: Any = result._partition_records
            partition_records._consumer_record = _return_record
        super().__setitem__(partition, result)


def enable_raw_records(consumer: Any) -> None:
    """Switch `consumer`, which must be started and have no assignment, to raw records. Others are unaffected."""
    consumer._fetcher._records = _RawFetchResults()


def _return_record(partition: Any, record: Any) -> Any:
    return record
