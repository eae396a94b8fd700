"""Kafka's tools inspect and configure a cluster, and consumers read from their own rack."""

import json
import re

import pytest

from harness.client import ClientError
from harness.cluster import VOTERS, Cluster, rack
from harness.records import Record
from harness.samples import now_ms, timed_records
from harness.waiting import wait_until


def test_quorum_status(cluster: Cluster) -> None:
    printed = cluster.tool("metadata-quorum", "describe", "--status")

    status = dict(re.findall(r"^(\w+):\s+(.*)$", printed, re.MULTILINE))
    assert status["ClusterId"] == cluster.java.call("describe_cluster")["id"]
    assert int(status["LeaderId"]) in VOTERS
    assert int(status["LeaderEpoch"]) > 0
    assert int(status["HighWatermark"]) > 0
    assert sorted(voter["id"] for voter in json.loads(status["CurrentVoters"])) == list(VOTERS)
    assert json.loads(status["CurrentObservers"]) == []


def test_log_dirs(cluster: Cluster, topic: str) -> None:
    cluster.create_topic(topic, [[1, 2]])
    cluster.java.produce(topic, timed_records(10, value_bytes=1000, partitions=1), "none")

    printed = cluster.tool("log-dirs", "--describe", "--topic-list", topic)

    held = {}
    for broker in json.loads(printed.splitlines()[-1])["brokers"]:
        [directory] = broker["logDirs"]
        assert directory["logDir"] == str(cluster.nodes[broker["broker"]].data)
        assert directory["error"] is None
        held[broker["broker"]] = directory["partitions"]
    size = held[1][0]["size"]
    assert 10_000 < size < 12_000
    replica = {"partition": f"{topic}-0", "size": size, "offsetLag": 0, "isFuture": False}
    assert held == {1: [replica], 2: [replica], 3: []}


@pytest.mark.parametrize(
    ("client_rack", "source"), [(rack(1), 1), (rack(2), 2), (rack(3), 3), ("elsewhere", 1)]
)
def test_consumer_reads_from_its_rack(
    cluster: Cluster, topic: str, client_rack: str, source: int
) -> None:
    cluster.create_topic(topic, [[1, 2, 3]])
    records = cluster.java.produce(topic, timed_records(10, 50_000, partitions=1), "none")

    read, bytes_by_broker = cluster.java.consume_in_rack(topic, client_rack)

    assert read == records
    assert [node for node, sent in bytes_by_broker.items() if sent > 50_000] == [source]


def test_size_limit_changes_for_all_brokers_one_broker_and_a_topic(
    cluster: Cluster, topic: str
) -> None:
    """Each level overrides the one before, with no restart."""
    cluster.create_topic(topic, [[1], [2]])

    def accepts(partition: int) -> bool:
        try:
            cluster.java.send(topic, [Record(partition, 0, now_ms(), None, bytes(300_000))], "none")
        except ClientError as error:
            if "RecordTooLargeException" in str(error):
                return False
            raise
        return True

    def alter(entity: tuple[object, ...], *change: str, accepting: list[int]) -> None:
        assert "Completed updating" in cluster.tool("configs", *entity, "--alter", *change)
        wait_until(
            lambda: [partition for partition in (0, 1) if accepts(partition)] == accepting,
            f"the partitions that accept a large record are {accepting}",
        )

    def describe(entity: tuple[object, ...], key: str) -> list[str]:
        """The setting's dynamic values, from the one that wins to the one that loses."""
        printed = cluster.tool("configs", *entity, "--describe")
        line = re.search(rf"^  {re.escape(key)}=\d+ sensitive=false synonyms=.*", printed, re.M)
        assert line, printed
        return re.findall(r"DYNAMIC_\w+:[\w.]+=\d+", line[0])

    assert accepts(0)

    all_brokers = ("--entity-type", "brokers", "--entity-default")
    alter(all_brokers, "--add-config", "message.max.bytes=200000", accepting=[])
    default = "DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes=200000"
    assert describe(all_brokers, "message.max.bytes") == [default]

    one_broker = ("--entity-type", "brokers", "--entity-name", 1)
    alter(one_broker, "--add-config", "message.max.bytes=400000", accepting=[0])
    own = "DYNAMIC_BROKER_CONFIG:message.max.bytes=400000"
    assert describe(one_broker, "message.max.bytes") == [own, default]

    the_topic = ("--entity-type", "topics", "--entity-name", topic)
    alter(the_topic, "--add-config", "max.message.bytes=500000", accepting=[0, 1])
    values = describe(the_topic, "max.message.bytes")
    assert (values[0], values[-1]) == ("DYNAMIC_TOPIC_CONFIG:max.message.bytes=500000", default)

    alter(the_topic, "--delete-config", "max.message.bytes", accepting=[0])
