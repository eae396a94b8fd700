"""A topic's `compression.type` decides the stored codec, whichever the producer chose."""

from pathlib import Path

import pytest

from harness.broker import Broker
from harness.client import Client
from harness.java_client import JavaClient
from harness.records import CODECS
from harness.samples import PARTITIONS, awkward_records
from harness.segments import read_batches, segment_logs

RECORDS = awkward_records()


@pytest.fixture(scope="module")
def data(broker: Broker, java: JavaClient, scratch: Path) -> Path:
    for stored in CODECS:
        setting = "uncompressed" if stored == "none" else stored
        java.create_topic(f"to-{stored}", PARTITIONS, {"compression.type": setting})
        for turn, sent in enumerate(CODECS):
            java.produce(f"to-{stored}", [r for r in RECORDS if r.offset // 10 == turn], sent)
    broker.restart_and_copy_data(scratch / "recompression")
    return scratch / "recompression"


@pytest.mark.parametrize("codec", CODECS)
def test_batches_are_stored_in_the_topics_codec_and_read_by_every_client(
    clients: dict[str, Client], data: Path, codec: str
) -> None:
    topic = f"to-{codec}"

    logs = [log for each in range(PARTITIONS) for log in segment_logs(data, topic, each)]
    assert {batch.codec for log in logs for batch in read_batches(log)} == {codec}
    for name, reader in clients.items():
        assert reader.consume(topic) == [reader.view(record) for record in RECORDS], name
