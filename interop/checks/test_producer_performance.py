"""Kafka's ProducerPerformance (kafka-producer-perf-test.sh) works unchanged."""

import pytest

from harness.broker import Broker
from harness.commands import kafka_tool
from harness.java_client import JavaClient
from harness.offsets import LATEST
from harness.samples import PARTITIONS
from harness.waiting import wait_until

RECORDS = 20_000
RECORD_BYTES = 200


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_every_record_arrives(broker: Broker, java: JavaClient, topic: str, acks: str) -> None:
    java.create_topic(topic, PARTITIONS)

    printed = kafka_tool(
        "producer-perf-test",
        *("--bootstrap-server", broker.address, "--topic", topic),
        *("--num-records", RECORDS, "--record-size", RECORD_BYTES, "--throughput", -1),
        *("--command-property", f"acks={acks}"),
    )

    assert printed.splitlines()[-1].startswith(f"{RECORDS} records sent, ")
    # Below acks=all, the tool may finish before consumers can see its last records.
    wait_until(
        lambda: sum(end.offset for end in java.list_offsets(topic, LATEST)) >= RECORDS,
        "all records are stored",
    )
    assert [len(record.value) for record in java.consume(topic)] == [RECORD_BYTES] * RECORDS
