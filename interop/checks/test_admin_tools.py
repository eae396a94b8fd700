"""`kafka-configs.sh` for every entity type, `kafka-features.sh` and `kafka-groups.sh`."""

import re

import pytest

from harness.broker import NODE_ID, Broker
from harness.commands import CommandError, kafka_tool
from harness.group import Group
from harness.java_client import JavaClient
from harness.waiting import wait_until


def configs(broker: Broker, entity_type: str, *arguments: object) -> str:
    flags = ("--bootstrap-server", broker.address, "--entity-type", entity_type)
    return kafka_tool("configs", *flags, *arguments)


@pytest.mark.parametrize(
    ("entity_type", "name", "setting"),
    [
        ("topics", None, "retention.ms=123456789"),
        ("brokers", NODE_ID, "max.connections.per.ip=54321"),
        ("groups", None, "consumer.session.timeout.ms=50000"),
        ("users", None, "request_percentage=150"),
        ("clients", None, "producer_byte_rate=1048576"),
        # No client of these checks has this address.
        ("ips", "127.0.0.9", "connection_creation_rate=30"),
    ],
)
def test_configs_describes_what_it_set(
    broker: Broker, java: JavaClient, topic: str, entity_type: str, name: object, setting: str
) -> None:
    if entity_type == "topics":
        java.create_topic(topic, 1)
    entity = ("--entity-name", name or topic)

    printed = configs(broker, entity_type, *entity, "--alter", "--add-config", setting)

    assert "Completed updating" in printed
    # Without a name, the tool has to list the entities first.
    wait_until(lambda: setting in configs(broker, entity_type, "--describe"), f"{setting} is shown")


def test_configs_describes_a_brokers_loggers(broker: Broker) -> None:
    printed = configs(broker, "broker-loggers", "--entity-name", NODE_ID, "--describe")

    assert re.search(r"^  root=(TRACE|DEBUG|INFO|WARN|ERROR|FATAL) ", printed, re.M), printed


def test_configs_finds_no_client_metrics(broker: Broker) -> None:
    assert configs(broker, "client-metrics", "--describe") == ""


def test_features(broker: Broker) -> None:
    def features(*arguments: object) -> str:
        return kafka_tool("features", "--bootstrap-server", broker.address, *arguments)

    printed = features("describe")

    levels = dict(re.findall(r"Feature: (\S+).*FinalizedVersionLevel: (\S+)", printed))
    assert re.fullmatch(r"4\.\d+-IV\d+", levels["metadata.version"]), printed
    assert (levels["group.version"], levels["transaction.version"]) == ("1", "2")
    assert "can be upgraded" in features("upgrade", "--feature", "group.version=1", "--dry-run")
    assert "share.version was upgraded to 2" in features("upgrade", "--release-version", "4.4")
    with pytest.raises(CommandError, match=r"Could not upgrade group\.version to 99"):
        features("upgrade", "--feature", "group.version=99")


def test_groups_lists_each_with_its_type(broker: Broker, java: JavaClient, group: Group) -> None:
    java.create_topic(group.topic, 1)
    with Group(java, group.topic) as newer:
        for each, protocol in ((group, "classic"), (newer, "consumer")):
            each.join(protocol, protocol)
            each.wait_for_shares()

        printed = kafka_tool("groups", "--bootstrap-server", broker.address, "--list")

    rows = [line.split() for line in printed.splitlines()]
    assert rows[0] == ["GROUP", "TYPE", "PROTOCOL"]
    assert [group.name, "Classic", "consumer"] in rows
    assert [newer.name, "Consumer", "consumer"] in rows
