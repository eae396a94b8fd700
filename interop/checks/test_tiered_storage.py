"""What the Rust tests expect of tiered storage is what Kafka does."""

import os
import subprocess
from pathlib import Path

import pytest

from harness.broker import apache_kafka, single_node

SETTINGS = (
    "remote.log.storage.system.enable=true",
    "remote.log.storage.manager.class.name="
    "org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
    "remote.log.metadata.manager.listener.name=PLAINTEXT",
    "rlmm.config.remote.log.metadata.topic.num.partitions=1",
    "rlmm.config.remote.log.metadata.topic.replication.factor=1",
    "rlmm.config.remote.log.metadata.topic.min.isr=1",
    "remote.log.manager.task.interval.ms=200",
    "log.retention.check.interval.ms=200",
)


def test_the_portable_tests_hold_for_kafka(pytestconfig: pytest.Config, scratch: Path) -> None:
    if pytestconfig.option.against != "kafka":
        pytest.skip("cargo test runs them against Ringmill")
    directory = scratch / "tiered"
    directory.mkdir()
    settings = (*SETTINGS, f"rsm.config.dir={directory / 'bucket'}")
    command = ["cargo", "test", "--locked", "--workspace", "--test", "broker", "tiering::portable"]

    with single_node(apache_kafka(), directory, *settings).running() as broker:
        environment = os.environ | {"RINGMILL_KAFKA_PORT": broker.address.rpartition(":")[2]}
        done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=False)

    assert done.returncode == 0
