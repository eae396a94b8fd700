"""Both Java versions administer topics through AdminClient."""

import pytest

from harness.broker import NODE_ID, Broker
from harness.client import ClientError
from harness.java_client import JavaClient
from harness.offsets import LATEST
from harness.samples import PARTITIONS, awkward_records
from harness.waiting import wait_until


def led_by_the_broker(partitions: int) -> list[dict[str, object]]:
    return [
        {"partition": each, "leader": NODE_ID, "replicas": [NODE_ID], "isr": [NODE_ID]}
        for each in range(partitions)
    ]


def test_creates_lists_and_deletes_a_topic(each_java: JavaClient, topic: str) -> None:
    assert topic not in each_java.list_topics()

    each_java.create_topic(topic, 3)
    assert topic in each_java.list_topics()
    assert each_java.call("describe_topic", topic=topic) == led_by_the_broker(3)

    each_java.call("delete_topic", topic=topic)
    wait_until(lambda: topic not in each_java.list_topics(), "the topic is no longer listed")
    with pytest.raises(ClientError, match="UnknownTopicOrPartitionException"):
        each_java.call("delete_topic", topic=topic)


def test_recreated_topic_starts_empty(each_java: JavaClient, topic: str) -> None:
    each_java.create_topic(topic, PARTITIONS)
    each_java.produce(topic, awkward_records(), "none")
    each_java.call("delete_topic", topic=topic)
    wait_until(lambda: topic not in each_java.list_topics(), "the topic is no longer listed")

    each_java.create_topic(topic, 2)

    assert [end.offset for end in each_java.list_offsets(topic, LATEST)] == [0, 0]


def test_second_topic_of_one_name_is_refused(each_java: JavaClient, topic: str) -> None:
    each_java.create_topic(topic, 1)

    with pytest.raises(ClientError, match="TopicExistsException"):
        each_java.create_topic(topic, 1)


@pytest.mark.parametrize(
    ("suffix", "partitions", "settings", "exception"),
    [
        pytest.param("/..", 1, {}, "InvalidTopicException", id="name"),
        pytest.param("", 0, {}, "InvalidPartitionsException", id="partitions"),
        pytest.param("", 1, {"segment.bites": "1"}, "InvalidConfigurationException", id="setting"),
    ],
)
def test_invalid_topic_is_refused(
    each_java: JavaClient,
    topic: str,
    suffix: str,
    partitions: int,
    settings: dict[str, str],
    exception: str,
) -> None:
    with pytest.raises(ClientError, match=exception):
        each_java.create_topic(topic + suffix, partitions, settings)

    assert topic + suffix not in each_java.list_topics()


def test_adds_partitions_but_removes_none(each_java: JavaClient, topic: str) -> None:
    each_java.create_topic(topic, 1)

    each_java.call("create_partitions", topic=topic, partitions=PARTITIONS)
    each_java.wait_for_partitions(topic, PARTITIONS)

    assert each_java.call("describe_topic", topic=topic) == led_by_the_broker(PARTITIONS)
    written = each_java.produce(topic, awkward_records(), "none")
    assert each_java.consume(topic) == written
    with pytest.raises(ClientError, match="InvalidPartitionsException"):
        each_java.call("create_partitions", topic=topic, partitions=2)


def test_describes_the_cluster(each_java: JavaClient, broker: Broker) -> None:
    cluster = each_java.call("describe_cluster")

    assert cluster["brokers"] == {str(NODE_ID): broker.address}
    assert cluster["controller"] == NODE_ID
    assert cluster["id"]


def test_describes_chosen_and_default_settings(each_java: JavaClient, topic: str) -> None:
    each_java.create_topic(topic, 1, {"segment.bytes": "2097152"})

    settings = each_java.call("describe_configs", topic=topic)

    assert settings["segment.bytes"] == {"value": "2097152", "source": "DYNAMIC_TOPIC_CONFIG"}
    assert settings["max.message.bytes"] == {"value": "1048588", "source": "DEFAULT_CONFIG"}
