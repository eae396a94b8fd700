"""Reading the coordinators' topics with Kafka's own decoders."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.broker import INTERNAL_PARTITIONS, Broker
from harness.commands import kafka_tool
from harness.dump_log import dump
from harness.java_client import JavaClient
from harness.offsets import LATEST

Json = dict[str, Any]


def partition_of(name: str) -> int:
    """Where the records of an ASCII group name or transactional id go: Java's `String.hashCode`
    decides."""
    code = 0
    for character in name:
        code = (code * 31 + ord(character)) % 2**32
    return min(code, 2**32 - code) % INTERNAL_PARTITIONS


def formatted(
    broker: Broker, java: JavaClient, topic: str, partition: int, formatter: str
) -> list[Json]:
    """What the console consumer prints of a whole partition."""
    assert len(java.list_offsets(topic, LATEST)) == INTERNAL_PARTITIONS
    # Fewer than the end offset says, where there are markers or gaps.
    count = sum(record.partition == partition for record in java.consume(topic))
    printed = kafka_tool(
        "console-consumer",
        *("--bootstrap-server", broker.address, "--topic", topic),
        *("--partition", partition, "--offset", 0, "--max-messages", count),
        *("--formatter", f"org.apache.kafka.tools.consumer.{formatter}"),
    )
    return list(_documents(printed))


def decoded(logs: list[Path], decoder: str) -> list[tuple[Json, Json]]:
    """The keys and values that DumpLogSegments shows, less the tombstones."""
    printed = "".join(dump(logs, decoder))
    assert not re.search("Error at offset|Unknown record", printed), printed
    pairs = re.findall(r" key: (\{.*\}) payload: (\{.*\})$", printed, re.MULTILINE)
    return [(json.loads(key), json.loads(value)) for key, value in pairs]


def _documents(text: str) -> Iterator[Json]:
    """The formatters need not put anything between them."""
    while text := text.lstrip():
        document, end = json.JSONDecoder().raw_decode(text)
        yield document
        text = text[end:]
