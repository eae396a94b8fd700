"""Lets the harness drive librdkafka: one line of JSON each way per command."""

import base64
import json
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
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

Json = dict[str, Any]

BASICS: Json = {"bootstrap.servers": sys.argv[1]}
PRODUCERS: dict[str, Producer] = {}


def open_consumer(request: Json, extra: Json) -> Consumer:
    settings = {
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        "fetch.wait.max.ms": 50,
    }
    return Consumer(BASICS | settings | extra | request.get("settings", {}))


def messages(consumer: Consumer) -> Iterator[Message]:
    """Includes the ends of partitions, if the consumer reports them."""
    while True:
        if (read := consumer.poll(0.1)) is None:
            continue
        if (error := read.error()) and error.code() != KafkaError._PARTITION_EOF:
            raise KafkaException(error)
        yield read


def take(request: Json, producer: Producer | None = None) -> list[Json]:
    """Joins a group, takes a number of records, commits exactly those, and leaves."""
    with closing(open_consumer(request, {"group.id": request["group"]})) as consumer:
        consumer.subscribe([request["topic"]])
        taken = [
            {
                "partition": read.partition(),
                "offset": read.offset(),
                "value": (read.value() or b"").decode(),
            }
            for read in islice(messages(consumer), request["count"])
        ]
        if producer is None:
            consumer.commit(asynchronous=False)
        else:
            offsets = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
    return taken


def read_to_end(request: Json) -> list[Json]:
    """Shows neither keys nor headers."""
    topic = request["topic"]
    # The binding demands a group, which the consumer never joins.
    extra = {"group.id": "unused", "enable.partition.eof": True}
    with closing(open_consumer(request, extra)) as consumer:
        partitions = consumer.list_topics(topic).topics[topic].partitions
        consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in partitions])
        unfinished: set[int | None] = set(partitions)
        records: list[Json] = []
        while unfinished:
            read = next(messages(consumer))
            if read.error():
                unfinished.discard(read.partition())
            else:
                records.append(encode(read))
    return records


def encode(read: Message) -> Json:
    return {
        "partition": read.partition(),
        "offset": read.offset(),
        "timestamp": read.timestamp()[1],
        "key": None,
        "value": base64.b64encode(read.value() or b"").decode(),
        "headers": [],
    }


def send(producer: Producer, request: Json) -> None:
    """Sends neither keys nor headers."""
    outcomes: list[KafkaError | None] = []
    for record in request["records"]:
        producer.produce(
            request["topic"],
            base64.b64decode(record["value"]),
            partition=record["partition"],
            timestamp=record["timestamp"],
            on_delivery=lambda error, _: outcomes.append(error),
        )
    producer.flush()
    if error := next(filter(None, outcomes), None):
        raise KafkaException(error)


def transact(request: Json) -> object:
    name = request["producer"]
    if name not in PRODUCERS:
        PRODUCERS[name] = Producer(BASICS | request["settings"])
    producer = PRODUCERS[name]
    match request["command"]:
        case "init":
            producer.init_transactions()
        case "begin":
            producer.begin_transaction()
        case "send":
            send(producer, request)
        case "take":
            return take(request, producer)
        case "commit":
            producer.commit_transaction()
        case "abort":
            producer.abort_transaction()
        case "close":
            del PRODUCERS[name]
        case command:
            raise ValueError(f"no command {command}")
    return None


def execute(request: Json) -> object:
    if "producer" in request:
        return transact(request)
    return read_to_end(request) if request["command"] == "consume" else take(request)


def main() -> None:
    for line in sys.stdin:
        try:
            reply = {"result": execute(json.loads(line))}
        except KafkaException as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
