"""A topic's settings change what both Java versions see when they produce."""

from dataclasses import replace

import pytest

from harness.client import ClientError
from harness.java_client import JavaClient
from harness.samples import PARTITIONS, awkward_records, now_ms, timed_records


@pytest.mark.parametrize("codec", ["none", "lz4"])
def test_log_append_time_replaces_timestamps(each_java: JavaClient, topic: str, codec: str) -> None:
    each_java.create_topic(topic, PARTITIONS, {"message.timestamp.type": "LogAppendTime"})
    records = awkward_records()

    began = now_ms()
    times = [position.timestamp for position in each_java.send(topic, records, codec)]

    assert began <= min(times) <= max(times) <= now_ms()
    assert each_java.consume(topic) == [
        replace(record, timestamp=time) for record, time in zip(records, times, strict=True)
    ]


def test_record_above_max_message_bytes_is_refused(each_java: JavaClient, topic: str) -> None:
    each_java.create_topic(topic, 1, {"max.message.bytes": "1000"})

    with pytest.raises(ClientError, match="RecordTooLargeException"):
        each_java.produce(topic, timed_records(1, value_bytes=2000, partitions=1), "none")

    fitting = each_java.produce(topic, timed_records(1, value_bytes=500, partitions=1), "none")
    assert each_java.consume(topic) == fitting
