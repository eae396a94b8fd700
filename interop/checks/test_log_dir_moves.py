"""Under load, `kafka-reassign-partitions.sh` moves partitions between a broker's directories."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from harness.broker import NODE_ID, Broker, Implementation, single_node
from harness.commands import kafka_tool
from harness.java_client import JavaClient
from harness.stream import NumberStream
from harness.waiting import wait_until

PARTITIONS = 3


@pytest.fixture(autouse=True)
def broker_stays_up() -> None:
    """Replaces the fixture that would start the node with one log directory."""


def places(broker: Broker, topic: str) -> list[str]:
    """Each partition's directory. One that is being moved has two."""
    flags = ("--bootstrap-server", broker.address, "--describe", "--topic-list", topic)
    [described] = json.loads(kafka_tool("log-dirs", *flags).splitlines()[-1])["brokers"]
    held = sorted(
        (replica["partition"], directory["logDir"])
        for directory in described["logDirs"]
        for replica in directory["partitions"]
    )
    return [directory for _, directory in held]


def test_every_partition_changes_its_directory(
    pytestconfig: pytest.Config, implementation: Implementation, scratch: Path, topic: str
) -> None:
    home = scratch / "log-dir-moves"
    first, second = str(home / "first"), str(home / "second")
    broker = single_node(implementation, home, f"log.dirs={first},{second}")
    build = pytestconfig.option.build_dir / "java-current"
    plan = home / "plan.json"
    reassign = ("--bootstrap-server", broker.address, "--reassignment-json-file", plan)

    with broker.running(), closing(JavaClient(build, broker.address)) as java:
        java.create_topic(topic, PARTITIONS, {"segment.bytes": "1048576"})
        before = places(broker, topic)
        after = [second if each == first else first for each in before]
        moves = [
            {"topic": topic, "partition": partition, "replicas": [NODE_ID], "log_dirs": [target]}
            for partition, target in enumerate(after)
        ]
        plan.write_text(json.dumps({"version": 1, "partitions": moves}))

        with NumberStream(java, topic, PARTITIONS, implementation) as stream:
            stream.wait_for_progress(10_000)
            stream.trickle()
            printed = kafka_tool("reassign-partitions", *reassign, "--execute")
            assert printed.count("Successfully started moving log directory") == PARTITIONS
            stream.wait_for_progress()
            stream.trickle()
            wait_until(lambda: places(broker, topic) == after, f"the partitions are in {after}")
            printed = kafka_tool("reassign-partitions", *reassign, "--verify")
            assert printed.count("completed successfully") == PARTITIONS, printed
            stream.wait_for_progress()
        stream.check(java.consume(topic))

        broker.kill()
        broker.start()
        stream.check(java.consume(topic))
        for partition, (old, new) in enumerate(zip(before, after, strict=True)):
            assert Path(new, f"{topic}-{partition}").is_dir()
            assert not Path(old, f"{topic}-{partition}").exists()
