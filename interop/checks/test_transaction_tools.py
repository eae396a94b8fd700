"""TransactionsCommand, the formatter and DumpLogSegments understand what transactions leave."""

import re
from pathlib import Path

import pytest

from harness.broker import NODE_ID, TRANSACTIONS_TOPIC, Broker
from harness.commands import kafka_tool
from harness.dump_log import dump, numbers
from harness.form import LONG_FORM_ONLY
from harness.internal_topics import Json, decoded, formatted, partition_of
from harness.java_client import JavaClient
from harness.samples import numbered_records
from harness.segments import segment_logs
from harness.transactions import Transactor

# Also the transactional id.
TOPIC = "three-transactions"
TIMEOUT_MS = 800_000


@pytest.fixture(scope="module", autouse=True)
def history(java: JavaClient) -> None:
    """Offsets 0-9 are committed, 11-19 aborted, and 21-29 still open. Each end raises the epoch."""
    java.create_topic(TOPIC, 1)
    with Transactor(java, TOPIC, timeout_ms=TIMEOUT_MS) as producer:
        producer.begin(numbered_records(1, range(10)))
        producer.commit()
        producer.begin(numbered_records(1, range(11, 20)))
        producer.abort()
        producer.begin(numbered_records(1, range(21, 30)))


@pytest.fixture(scope="module")
def data(broker: Broker, scratch: Path) -> Path:
    broker.restart_and_copy_data(scratch / "transactions")
    return scratch / "transactions"


def transactions(broker: Broker, *arguments: object) -> list[dict[str, str]]:
    """The rows of the table that TransactionsCommand prints."""
    printed = kafka_tool("transactions", "--bootstrap-server", broker.address, *arguments)
    header, *rows = (line.split() for line in printed.splitlines())
    assert "ProducerId" in header, printed
    return [dict(zip(header, row, strict=True)) for row in rows]


def assert_tells_the_history(records: list[tuple[Json, Json]]) -> None:
    values = [value["data"] for key, value in records if key["data"]["transactionalId"] == TOPIC]

    assert [(each["transactionStatus"], each["producerEpoch"]) for each in values] == [
        ("Empty", 0),
        *(("Ongoing", 0), ("PrepareCommit", 1), ("CompleteCommit", 1)),
        *(("Ongoing", 1), ("PrepareAbort", 2), ("CompleteAbort", 2)),
        ("Ongoing", 2),
    ]
    assert values[-1]["transactionTimeoutMs"] == TIMEOUT_MS
    assert values[-1]["transactionPartitions"] == [{"topic": TOPIC, "partitionIds": [0]}]


def test_list_describe_and_describe_producers_agree(broker: Broker) -> None:
    [listed] = [row for row in transactions(broker, "list") if row["TransactionalId"] == TOPIC]
    [described] = transactions(broker, "describe", "--transactional-id", TOPIC)
    [producer] = transactions(broker, "describe-producers", "--topic", TOPIC, "--partition", 0)

    assert listed["TransactionState"] == described["TransactionState"] == "Ongoing"
    assert listed["Coordinator"] == described["CoordinatorId"] == str(NODE_ID)
    assert listed["ProducerId"] == described["ProducerId"] == producer["ProducerId"]
    assert described["ProducerEpoch"] == producer["ProducerEpoch"] == "2"
    assert described["TransactionTimeoutMs"] == str(TIMEOUT_MS)
    assert described["TopicPartitions"] == f"{TOPIC}-0"
    assert (producer["LastSequence"], producer["CurrentTransactionStartOffset"]) == ("8", "21")


@LONG_FORM_ONLY
def test_find_hanging_passes_over_what_the_coordinator_knows(broker: Broker) -> None:
    # With a limit of 0 minutes, the tool asks the coordinator about every open transaction.
    options = ("--topic", TOPIC, "--max-transaction-timeout", 0)

    assert transactions(broker, "find-hanging", *options) == []


def test_abort_frees_readers(broker: Broker, java: JavaClient, topic: str) -> None:
    java.create_topic(topic, 1)
    with Transactor(java, topic) as producer:
        producer.begin(numbered_records(1, range(10)))
    plain = java.produce(topic, numbered_records(1, range(10, 20)), "none")
    assert java.consume_committed(topic) == []

    kafka_tool(
        "transactions",
        *("--bootstrap-server", broker.address, "abort"),
        *("--topic", topic, "--partition", 0, "--start-offset", 0),
    )

    assert java.consume_committed(topic) == plain


@LONG_FORM_ONLY
def test_formatter_shows_every_state(broker: Broker, java: JavaClient) -> None:
    formatter = "TransactionLogMessageFormatter"
    records = formatted(broker, java, TRANSACTIONS_TOPIC, partition_of(TOPIC), formatter)

    assert_tells_the_history([(each["key"], each["value"]) for each in records])


def test_decoder_shows_every_state(data: Path) -> None:
    logs = segment_logs(data, TRANSACTIONS_TOPIC, partition_of(TOPIC))

    assert_tells_the_history(decoded(logs, "--transaction-log-decoder"))


def test_dump_shows_the_markers_and_the_aborted_range(data: Path) -> None:
    [log] = segment_logs(data, TOPIC, 0)

    batches, aborts = dump([log, log.with_suffix(".txnindex")], "--deep-iteration")

    markers = re.findall(r"^\| offset: (\d+) .* endTxnMarker: (\w+)", batches, re.MULTILINE)
    assert markers == [("10", "COMMIT"), ("20", "ABORT")]
    assert set(re.findall(r"(?:isTransactional|isvalid): (\w+)", batches)) == {"true"}
    [(producer_id,)] = set(numbers(r"producerId: (\d+)", batches))
    entry = r"producerId: (\d+) firstOffset: (\d+) lastOffset: (\d+) lastStableOffset: (\d+)"
    assert numbers(entry, aborts) == [(producer_id, 11, 20, 21)]
