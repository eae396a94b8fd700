"""librdkafka inside the harness's own process, for checks that have JVMs enough already."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec, ResourceType

from harness.records import Record, by_partition
from harness.waiting import DEADLINE_SECONDS, wait_until

Settings = dict[str, Any]

# librdkafka would log each refused connection to a broker that a check has killed.
_QUIET: Settings = {"log_level": 2, "reconnect.backoff.max.ms": 500}
_LOOKUP_SECONDS = 5


class Librdkafka:
    def __init__(self, bootstrap: str, settings: Settings | None = None) -> None:
        self.bootstrap = bootstrap
        self._settings = _QUIET | {"bootstrap.servers": bootstrap} | (settings or {})
        self.admin = AdminClient(self._settings)

    def producer(self, settings: Settings | None = None) -> Producer:
        return Producer(self._settings | {"enable.idempotence": True} | (settings or {}))

    def create_topic(
        self, topic: str, partitions: int, settings: Settings | None = None, replicas: int = 1
    ) -> None:
        wanted = NewTopic(topic, partitions, replicas, config=settings or {})
        self.admin.create_topics([wanted])[topic].result()
        self.wait_for_partitions(topic, partitions)

    def wait_for_partitions(self, topic: str, partitions: int) -> None:
        wait_until(lambda: len(self.ends(topic)) == partitions, f"{topic} has {partitions} leaders")

    def partitions(self, topic: str) -> list[int]:
        """Asks for all topics, since asking for one may create it."""
        found = self.admin.list_topics(timeout=DEADLINE_SECONDS).topics.get(topic)
        return sorted(found.partitions) if found else []

    def settings(self, topic: str) -> dict[str, str]:
        (answer,) = self.admin.describe_configs(
            [ConfigResource(ResourceType.TOPIC, topic)]
        ).values()
        return {name: entry.value for name, entry in answer.result().items()}

    def starts(self, topic: str) -> dict[int, int]:
        return self._offsets(topic, OffsetSpec.earliest())

    def ends(self, topic: str) -> dict[int, int]:
        return self._offsets(topic, OffsetSpec.latest())

    def trim(self, topic: str, starts: dict[int, int]) -> None:
        places = [TopicPartition(topic, *each) for each in starts.items()]
        for answer in self.admin.delete_records(places).values():
            answer.result()

    def consume(self, topic: str, isolation: str = "read_uncommitted") -> list[Record]:
        return by_partition(_record_of(each) for each in self.messages(topic, isolation))

    def messages(self, topic: str, isolation: str = "read_uncommitted") -> Iterator[Message]:
        settings = {
            # The binding demands a group, which the consumer never joins.
            "group.id": "unused",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "isolation.level": isolation,
            "check.crcs": True,
            "fetch.wait.max.ms": 20,
            "fetch.queue.backoff.ms": 10,
        }
        unfinished: set[int | None] = set(partitions := self.partitions(topic))
        assert partitions, f"there is no topic {topic}"
        with closing(Consumer(self._settings | settings)) as consumer:
            consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in partitions])
            while unfinished:
                if (first := consumer.poll(DEADLINE_SECONDS)) is None:
                    raise TimeoutError(f"the partitions {unfinished} of {topic} show no end")
                for read in (first, *consumer.consume(10_000, 0)):
                    if (error := read.error()) is None:
                        yield read
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unfinished.discard(read.partition())
                    else:
                        raise KafkaException(error)

    def _offsets(self, topic: str, spec: OffsetSpec) -> dict[int, int]:
        """Leaves out the partitions whose leader does not answer."""
        query = {TopicPartition(topic, each): spec for each in self.partitions(topic)}
        answers = self.admin.list_offsets(query, request_timeout=_LOOKUP_SECONDS) if query else {}
        offsets = {
            place.partition: answer.result().offset
            for place, answer in answers.items()
            if answer.exception() is None
        }
        return {partition: offset for partition, offset in offsets.items() if offset >= 0}


def send(producer: Producer, topic: str, records: list[Record]) -> list[int]:
    """Returns the offsets that were acknowledged, and ignores those in the records."""
    reports: dict[int, Message] = {}
    for index, record in enumerate(records):
        producer.produce(
            topic,
            record.value,
            record.key,
            record.partition,
            on_delivery=lambda _, report, index=index: reports.update({index: report}),  # type: ignore[misc]
            timestamp=record.timestamp,
            headers=list(record.headers),
        )
    if producer.flush(DEADLINE_SECONDS):
        raise TimeoutError(f"records for {topic} are not acknowledged")
    if error := next(filter(None, map(Message.error, reports.values())), None):
        raise KafkaException(error)
    return [_number(reports[index].offset()) for index in range(len(records))]


def _record_of(read: Message) -> Record:
    headers: Any = read.headers() or ()
    place = _number(read.partition()), _number(read.offset())
    return Record(*place, read.timestamp()[1], read.key(), read.value(), tuple(headers))


def _number(value: int | None) -> int:
    assert value is not None
    return value
