"""Every client consumes in a group, commits, and in a new process resumes where it committed."""

import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

from harness.broker import Broker
from harness.form import LONG_FORM_ONLY
from harness.group import Group
from harness.java_client import JavaClient, java_command
from harness.program_client import ProgramClient
from harness.samples import PARTITIONS, numbered_records

PYTHON_CLIENTS = Path(__file__).parents[1] / "clients" / "python"
PER_PARTITION = 50
# Ends inside a batch, so that the client has fetched more than it commits.
FIRST_RUN = 73


def program(client: str, build: Path) -> list[str]:
    return {
        "java": java_command(build / "java-current", "Main"),
        "java-2.3.0": java_command(build / "java-2.3.0", "Main"),
        "librdkafka": [sys.executable, str(PYTHON_CLIENTS / "with_librdkafka.py")],
        "franz-go": [str(build / "franz-go")],
        "sarama": [str(build / "sarama")],
        "kafka-python": [sys.executable, str(PYTHON_CLIENTS / "with_kafka_python.py")],
        "kafkajs": ["node", str(build / "kafkajs" / "main.js")],
        "spring-boot": java_command(build / "spring-boot", "Listening"),
    }[client]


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
