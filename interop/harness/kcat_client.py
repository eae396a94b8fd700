"""kcat, and through it the librdkafka that the distribution ships."""

import itertools
import os
from dataclasses import replace

from harness.client import ClientError
from harness.commands import run
from harness.records import Header, Record, by_partition
from harness.samples import now_ms

# Delimiters that no sample contains.
_KEY_END = "<end-of-key>"
_RECORD_END = "<end-of-record>"
# The lengths tell null (-1) from empty, and where the key and the value end.
_FORMAT = f"%p %o %T %K %S\n%k%s%h{_RECORD_END}"


class KcatClient:
    def __init__(self, bootstrap: str) -> None:
        self._kcat = ("kcat", "-b", bootstrap)

    def produce(self, topic: str, records: list[Record], codec: str) -> list[Record]:
        # kcat's input has one spelling for both null and empty, and `-Z` makes it mean null.
        sent = [replace(each, key=each.key or None, value=each.value or None) for each in records]
        began = now_ms()
        # The partition and the headers are options, so each change of them takes another run.
        for (partition, headers), run_of_records in itertools.groupby(
            sent, lambda record: (record.partition, record.headers)
        ):
            run(
                *self._kcat,
                *("-P", "-t", topic, "-p", partition, "-z", codec),
                *("-Z", "-K", _KEY_END, "-D", _RECORD_END),
                *(_header_option(header) for header in headers),
                stdin=b"".join(_input(record) for record in run_of_records),
            )
        times = self._stored_times(topic, range(began, now_ms() + 1))
        if len(times) != len(sent):
            raise ClientError(f"kcat sent {len(sent)} records and read {len(times)}")
        return [
            replace(self.view(record), timestamp=time)
            for record, time in zip(by_partition(sent), times, strict=True)
        ]

    def consume(self, topic: str) -> list[Record]:
        output = run(
            *self._kcat,
            *("-C", "-t", topic, "-o", "beginning", "-e", "-q", "-f", _FORMAT),
            *("-X", "check.crcs=true", "-X", "fetch.wait.max.ms=20"),
        ).stdout
        return by_partition(_parse(each) for each in output.split(_RECORD_END.encode())[:-1])

    def view(self, record: Record) -> Record:
        headers = tuple((key, _as_c_string(value)) for key, value in record.headers)
        return replace(record, headers=headers)

    def _stored_times(self, topic: str, possible: range) -> list[int]:
        """kcat stamps records with its clock and does not say what it chose."""
        times = [record.timestamp for record in self.consume(topic)]
        if not all(time in possible for time in times):
            raise ClientError(f"kcat ran during {possible}, but its records carry {times}")
        return times


def _as_c_string(value: bytes | None) -> bytes | None:
    """kcat takes and prints header values only up to their first zero byte."""
    return None if value is None else value.partition(b"\0")[0]


def _header_option(header: Header) -> str:
    key, value = header[0], _as_c_string(header[1])
    return f"-H{key}" if value is None else f"-H{key}={os.fsdecode(value)}"


def _input(record: Record) -> bytes:
    return (record.key or b"") + _KEY_END.encode() + (record.value or b"") + _RECORD_END.encode()


def _parse(printed: bytes) -> Record:
    numbers, _, rest = printed.partition(b"\n")
    partition, offset, timestamp, key_length, value_length = map(int, numbers.split())
    key, rest = _take(rest, key_length)
    value, rest = _take(rest, value_length)
    pairs = (each.partition(b"=") for each in rest.split(b",") if each)
    headers = tuple((name.decode(), None if text == b"NULL" else text) for name, _, text in pairs)
    return Record(partition, offset, timestamp, key, value, headers)


def _take(data: bytes, length: int) -> tuple[bytes | None, bytes]:
    return (None, data) if length < 0 else (data[:length], data[length:])
