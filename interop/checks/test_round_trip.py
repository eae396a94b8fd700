"""What any client writes, with any codec, is stored in that codec and read by every client."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from harness.broker import Broker
from harness.client import CLIENT_NAMES, Client
from harness.java_client import JavaClient
from harness.records import CODECS, Record
from harness.samples import PARTITIONS, awkward_records
from harness.segments import read_batches, segment_logs

pytestmark = [
    pytest.mark.parametrize("codec", CODECS),
    pytest.mark.parametrize("producer", CLIENT_NAMES),
]


@dataclass
class Topics:
    """One topic per producer and codec, written once, when first asked for."""

    clients: dict[str, Client]
    admin: JavaClient
    samples: list[Record] = field(default_factory=awkward_records)
    outcomes: dict[str, list[Record] | Exception] = field(default_factory=dict)

    def written_by(self, producer: str, codec: str) -> tuple[str, list[Record]]:
        topic = f"{producer}-{codec}"
        if topic not in self.outcomes:
            try:
                self.admin.create_topic(topic, PARTITIONS)
                self.outcomes[topic] = self.clients[producer].produce(topic, self.samples, codec)
            except Exception as error:
                self.outcomes[topic] = error
        outcome = self.outcomes[topic]
        if isinstance(outcome, Exception):
            raise outcome
        return topic, outcome


@pytest.fixture(scope="module")
def topics(clients: dict[str, Client], java: JavaClient) -> Topics:
    return Topics(clients, java)


@pytest.fixture(scope="module")
def data_at_restart(
    request: pytest.FixtureRequest, topics: Topics, broker: Broker, scratch: Path
) -> Path:
    """Writes the topics of all selected checks first, so that one restart serves them all."""
    for item in request.session.items:
        if item.module is request.module:
            # The checks of that topic report the failure.
            with suppress(Exception):
                topics.written_by(item.callspec.params["producer"], item.callspec.params["codec"])
    broker.restart_and_copy_data(scratch / "round-trip")
    return scratch / "round-trip"


@pytest.mark.parametrize("consumer", CLIENT_NAMES)
def test_reads_back(
    topics: Topics, clients: dict[str, Client], producer: str, codec: str, consumer: str
) -> None:
    topic, written = topics.written_by(producer, codec)
    reader = clients[consumer]

    assert reader.consume(topic) == [reader.view(record) for record in written]


def test_stored_batches_keep_the_codec(
    topics: Topics, data_at_restart: Path, producer: str, codec: str
) -> None:
    topic, written = topics.written_by(producer, codec)

    for partition in range(PARTITIONS):
        logs = segment_logs(data_at_restart, topic, partition)
        batches = [batch for log in logs for batch in read_batches(log)]
        assert {batch.codec for batch in batches} == {codec}
        assert [offset for batch in batches for offset in batch.offsets] == [
            record.offset for record in written if record.partition == partition
        ]


@pytest.mark.usefixtures("data_at_restart")
def test_reads_back_after_a_restart(
    topics: Topics, clients: dict[str, Client], producer: str, codec: str
) -> None:
    topic, written = topics.written_by(producer, codec)

    assert clients[producer].consume(topic) == written
