"""An idempotent Java producer neither loses, repeats nor reorders records when the broker dies."""

from harness.broker import Broker
from harness.java_client import JavaClient
from harness.samples import PARTITIONS
from harness.waiting import wait_until

KILLS = 4
RECORDS_BETWEEN_KILLS = 5000


def wait_for_progress(java: JavaClient) -> None:
    goal = java.call("count_acknowledged") + RECORDS_BETWEEN_KILLS
    wait_until(lambda: java.call("count_acknowledged") >= goal, f"{goal} records are acknowledged")


def test_acknowledged_records_are_there_once_in_order(
    broker: Broker, java: JavaClient, topic: str
) -> None:
    java.create_topic(topic, PARTITIONS, {"segment.bytes": str(1 << 20)})
    # With more in flight than the broker remembers, a retry may be stored twice.
    in_flight = broker.implementation.batches_remembered
    java.call("start_stream", topic=topic, partitions=PARTITIONS, maxInFlight=in_flight)

    for _ in range(KILLS):
        wait_for_progress(java)
        broker.check_running()
        broker.kill()
        broker.start()
    wait_for_progress(java)
    acknowledged = java.call_for_positions("finish_stream")

    stored = java.consume(topic)
    for partition in range(PARTITIONS):
        numbers = [int(record.key) for record in stored if record.partition == partition]
        assert numbers == list(range(partition, len(acknowledged), PARTITIONS))
    for record in stored:
        told = acknowledged[int(record.key)]
        assert (record.partition, record.offset) == (told.partition, told.offset)
        assert set(record.value.split()) == {record.key}
