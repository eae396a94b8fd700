"""The harness's end of the programs in `clients/`: one line of JSON each way per command."""

import base64
import json
import select
import subprocess
from typing import Any

from harness.client import ClientError
from harness.records import Position, Record, by_partition
from harness.waiting import DEADLINE_SECONDS, wait_until


class ProgramClient:
    """Starts its program on first use and keeps it, because a JVM is slow to start."""

    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None

    def produce(self, topic: str, records: list[Record], codec: str) -> list[Record]:
        for record, position in zip(records, self.send(topic, records, codec), strict=True):
            if position != record.position:
                raise ClientError(f"{record.position} was acknowledged as {position}")
        return records

    def send(
        self, topic: str, records: list[Record], codec: str, **arguments: object
    ) -> list[Position]:
        """Returns the acknowledgements, whatever they say."""
        return self.call_for_positions(
            "produce", topic=topic, codec=codec, records=encode_records(records), **arguments
        )

    def consume(self, topic: str) -> list[Record]:
        return decode_records(self.call("consume", topic=topic))

    def consume_committed(self, topic: str, at_least: int = 0) -> list[Record]:
        """Can wait for a number of records, because a commit is confirmed before its markers are
        written."""
        settings = {"isolation.level": "read_committed"}
        records: list[Record] = []

        def enough() -> bool:
            records[:] = decode_records(self.call("consume", topic=topic, settings=settings))
            return len(records) >= at_least

        wait_until(enough, f"{topic} shows {at_least} committed records")
        return records

    def view(self, record: Record) -> Record:
        return record

    def call(self, command: str, **arguments: object) -> Any:  # noqa: ANN401 - any JSON value
        if self._process is None:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
        requests, replies = self._process.stdin, self._process.stdout
        assert requests is not None
        assert replies is not None
        requests.write(json.dumps({"command": command, **arguments}).encode() + b"\n")
        requests.flush()
        answered, _, _ = select.select([replies], [], [], DEADLINE_SECONDS)
        line = replies.readline() if answered else b""
        if not line:
            # The next command gets a new process, not the late reply to this one.
            self.close()
            raise RuntimeError(f"the client {'exited' if answered else 'hung'} in {command}")
        reply = json.loads(line)
        if reply.get("error"):
            raise ClientError(reply["error"])
        return reply["result"]

    def call_for_positions(self, command: str, **arguments: object) -> list[Position]:
        return [Position(**each) for each in self.call(command, **arguments)]

    def close(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None


def encode_records(records: list[Record]) -> list[dict[str, object]]:
    return [_encode(record) for record in records]


def decode_records(messages: list[dict[str, Any]]) -> list[Record]:
    return by_partition(_decode(each) for each in messages)


def _encode(record: Record) -> dict[str, object]:
    return {
        "partition": record.partition,
        "timestamp": record.timestamp,
        "key": _to_base64(record.key),
        "value": _to_base64(record.value),
        "headers": [{"key": key, "value": _to_base64(value)} for key, value in record.headers],
    }


def _decode(fields: dict[str, Any]) -> Record:
    return Record(
        fields["partition"],
        fields["offset"],
        fields["timestamp"],
        _from_base64(fields["key"]),
        _from_base64(fields["value"]),
        tuple((each["key"], _from_base64(each["value"])) for each in fields["headers"]),
    )


def _to_base64(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(data).decode()


def _from_base64(text: str | None) -> bytes | None:
    return None if text is None else base64.b64decode(text)
