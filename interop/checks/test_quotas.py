"""A quota that Kafka's ConfigCommand sets holds a client to its rate."""

import json
import re

import pytest

from harness.broker import Broker
from harness.commands import kafka_tool, run
from harness.form import LONG_FORM_ONLY
from harness.java_client import JavaClient

RATE = 500_000
RECORD_BYTES = 5000
SECONDS = 30


@LONG_FORM_ONLY
def test_a_producer_is_held_within_a_fifth_of_its_rate(
    pytestconfig: pytest.Config, broker: Broker, java: JavaClient, topic: str
) -> None:
    java.create_topic(topic, 1)
    at = ("--bootstrap-server", broker.address)
    client = (*at, "--entity-type", "clients", "--entity-name", topic)
    kafka_tool("configs", *client, "--alter", "--add-config", f"producer_byte_rate={RATE}")
    assert f"producer_byte_rate={RATE}.0" in kafka_tool("configs", *client, "--describe")
    listed = json.loads(run(pytestconfig.option.ringmill, "quota", "list", "--json", *at).stdout)
    assert {"user": None, "client": topic, "key": "producer_byte_rate", "value": RATE} in listed

    printed = kafka_tool(
        "producer-perf-test",
        *(*at, "--topic", topic, "--throughput", -1, "--record-size", RECORD_BYTES),
        *("--num-records", SECONDS * RATE // RECORD_BYTES),
        *("--command-property", f"client.id={topic}"),
    )

    records_per_second = float(re.findall(r"([\d.]+) records/sec", printed)[-1])
    print(f"{records_per_second * RECORD_BYTES / RATE:.2f} times the quota")
    assert records_per_second * RECORD_BYTES == pytest.approx(RATE, rel=0.2)
