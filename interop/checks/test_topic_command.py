"""Kafka's TopicCommand (kafka-topics.sh) works unchanged."""

import re

import pytest

from harness.broker import NODE_ID, Broker
from harness.commands import CommandError, kafka_tool
from harness.java_client import JavaClient
from harness.waiting import wait_until


def topic_command(broker: Broker, *arguments: object) -> str:
    return kafka_tool("topics", "--bootstrap-server", broker.address, *arguments)


def test_create(broker: Broker, java: JavaClient, topic: str) -> None:
    printed = topic_command(
        broker, "--create", "--topic", topic, "--partitions", 3, "--config", "segment.ms=3600000"
    )

    assert printed == f"Created topic {topic}.\n"
    java.wait_for_partitions(topic, 3)
    assert java.call("describe_configs", topic=topic)["segment.ms"]["value"] == "3600000"


def test_create_refuses_more_replicas_than_brokers(broker: Broker, topic: str) -> None:
    with pytest.raises(CommandError, match="InvalidReplicationFactorException"):
        topic_command(broker, "--create", "--topic", topic, "--replication-factor", 2)


def test_list(broker: Broker, java: JavaClient, topic: str) -> None:
    java.create_topic(topic, 1)

    listed = topic_command(broker, "--list", "--exclude-internal").splitlines()

    assert topic in listed
    assert listed == sorted(java.list_topics())


def test_describe(broker: Broker, java: JavaClient, topic: str) -> None:
    java.create_topic(topic, 3, {"segment.bytes": "2097152"})

    summary, *partitions = topic_command(broker, "--describe", "--topic", topic).splitlines()

    assert re.match(
        rf"Topic: {topic}\tTopicId: [\w-]{{22}}\tPartitionCount: 3\tReplicationFactor: 1\t"
        r"Configs: .*segment\.bytes=2097152",
        summary,
    )
    assert [line.strip().split("\t")[:5] for line in partitions] == [
        [
            f"Topic: {topic}",
            f"Partition: {partition}",
            f"Leader: {NODE_ID}",
            f"Replicas: {NODE_ID}",
            f"Isr: {NODE_ID}",
        ]
        for partition in range(3)
    ]


def test_alter_partitions(broker: Broker, java: JavaClient, topic: str) -> None:
    java.create_topic(topic, 2)

    assert topic_command(broker, "--alter", "--topic", topic, "--partitions", 5) == ""

    java.wait_for_partitions(topic, 5)


def test_delete(broker: Broker, java: JavaClient, topic: str) -> None:
    java.create_topic(topic, 2)

    assert topic_command(broker, "--delete", "--topic", topic) == ""

    wait_until(lambda: topic not in java.list_topics(), "the topic is no longer listed")
