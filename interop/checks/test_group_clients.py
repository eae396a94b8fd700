"""Every client consumes in a group, commits, and in a new process resumes where it committed."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness.broker import Broker
from harness.form import LONG_FORM_ONLY
from harness.group import Group
from harness.java_client import JavaClient
from harness.program_client import ProgramClient
from harness.programs import program
from harness.samples import PARTITIONS, numbered_records
from harness.waiting import wait_until

PER_PARTITION = 50
# Ends inside a batch, so that the client has fetched more than it commits.
FIRST_RUN = 73


@pytest.mark.parametrize(
    ("client", "protocol"),
    [
        ("java", "classic"),
        ("java", "consumer"),
        ("java-2.3.0", "classic"),
        ("librdkafka", "classic"),
        ("librdkafka", "consumer"),
        ("franz-go", "classic"),
        ("franz-go", "consumer"),
        ("sarama", "classic"),
        ("kafka-go", "classic"),
        ("kafka-python", "classic"),
        ("aiokafka", "classic"),
        ("kafkajs", "classic"),
        pytest.param("spring-boot", "classic", marks=LONG_FORM_ONLY),
    ],
)
def test_resumes_where_it_committed(
    pytestconfig: pytest.Config,
    broker: Broker,
    java: JavaClient,
    group: Group,
    client: str,
    protocol: str,
) -> None:
    command = [*program(client, pytestconfig.option.build_dir), broker.address]
    request = {"topic": group.topic, "group": group.name, "settings": {"group.protocol": protocol}}
    java.create_topic(group.topic, PARTITIONS)
    records = java.produce(group.topic, numbered_records(PARTITIONS, range(PER_PARTITION)), "none")

    taken = []
    for count in (FIRST_RUN, len(records) - FIRST_RUN):
        with closing(ProgramClient(command)) as process:
            taken += process.call("take_and_commit", count=count, **request)
        # Some clients also commit 0 for a partition that they have not read.
        assert Counter(group.committed()) == Counter(each["partition"] for each in taken)

    assert sorted(taken, key=lambda each: each["partition"]) == [
        {"partition": record.partition, "offset": record.offset, "value": record.value.decode()}
        for record in records
    ]
    described = group.describe()
    assert (described.protocol, described.state) == (protocol, "Empty")


def test_kafka_go_reads_a_topic_that_its_subscription_creates(
    pytestconfig: pytest.Config, broker: Broker, java: JavaClient, group: Group
) -> None:
    """It assigns what one Metadata response lists, and does not look again."""
    if pytestconfig.option.against == "kafka":
        pytest.skip("Kafka answers before the topic exists, and kafka-go then waits for good")
    command = [*program("kafka-go", pytestconfig.option.build_dir), broker.address]

    with ThreadPoolExecutor() as pool, closing(ProgramClient(command)) as process:
        request = {"topic": group.topic, "group": group.name, "count": 1}
        taken = pool.submit(process.call, "take_and_commit", **request)
        wait_until(lambda: group.topic in java.list_topics(), "kafka-go has created the topic")
        java.produce(group.topic, numbered_records(1, range(1)), "none")

        assert taken.result() == [{"partition": 0, "offset": 0, "value": "0@0"}]
    assert group.committed() == {0: 1}
