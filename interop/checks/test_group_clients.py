"""Every client consumes in a group, commits, and in a new process resumes where it committed."""

from collections import Counter
from contextlib import closing

import pytest

from harness.broker import Broker
from harness.form import LONG_FORM_ONLY
from harness.group import Group
from harness.java_client import JavaClient
from harness.program_client import ProgramClient
from harness.programs import program
from harness.samples import PARTITIONS, numbered_records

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
        ("kafka-python", "classic"),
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
