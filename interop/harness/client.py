"""What every client under test can do."""

from typing import Protocol

from harness.records import Record

CLIENT_NAMES = ("kcat", "java", "java-2.3.0", "franz-go")


class ClientError(Exception):
    """A client reported a failure. The message is the client's own."""


class Client(Protocol):
    def produce(self, topic: str, records: list[Record], codec: str) -> list[Record]:
        """Returns the records that the topic must now hold: those given, less whatever this
        client cannot express. Fails if the broker acknowledges one at another position."""
        ...

    def consume(self, topic: str) -> list[Record]:
        """Returns the whole topic, one partition after another."""
        ...

    def view(self, record: Record) -> Record:
        """Returns the record less whatever this client cannot display."""
        ...
