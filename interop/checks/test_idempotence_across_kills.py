"""An idempotent Java producer neither loses, repeats nor reorders records when the broker dies."""

from harness.broker import Broker
from harness.java_client import JavaClient
from harness.samples import PARTITIONS
from harness.stream import NumberStream

KILLS = 4
RECORDS_BETWEEN_KILLS = 5000


def test_acknowledged_records_are_there_once_in_order(
    broker: Broker, java: JavaClient, topic: str
) -> None:
    java.create_topic(topic, PARTITIONS, {"segment.bytes": str(1 << 20)})

    with NumberStream(java, topic, PARTITIONS, broker.implementation) as stream:
        for _ in range(KILLS):
            stream.wait_for_progress(RECORDS_BETWEEN_KILLS)
            broker.check_running()
            broker.kill()
            broker.start()
        stream.wait_for_progress(RECORDS_BETWEEN_KILLS)

    stream.check(java.consume(topic))
