"""A transactional producer inside one of the programs in `clients/`."""

import uuid
from typing import Any, Self

from harness.program_client import ProgramClient, encode_records
from harness.records import Record


class Transactor:
    """One instance of a transactional id. It gets its epoch at the start of a `with` block, and at
    the end it leaves any open transaction as it is."""

    def __init__(
        self,
        client: ProgramClient,
        topic: str,
        group: str | None = None,
        timeout_ms: int = 600_000,
    ) -> None:
        """The id is the topic's name. `group` is for `take`."""
        self._client = client
        self._arguments = {"producer": uuid.uuid4().hex, "topic": topic, "group": group}
        self._settings = {
            "transactional.id": topic,
            "transaction.timeout.ms": str(timeout_ms),
        }

    def __enter__(self) -> Self:
        self._call("init", settings=self._settings)
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self._call("close")
        else:
            # The producer may be stuck, and would go on through later checks.
            self._client.close()

    def begin(self, records: list[Record]) -> None:
        """Returns once the broker has acknowledged the records."""
        self._call("begin")
        self.send(records)

    def send(self, records: list[Record]) -> None:
        self._call("send", records=encode_records(records))

    def take(self, count: int) -> list[int]:
        """Reads records in the group and adds their offsets, which it returns, to the transaction.
        franz-go keeps them to itself until it commits."""
        return [each["offset"] for each in self._call("take", count=count)]

    def commit(self) -> None:
        self._call("commit")

    def abort(self) -> None:
        self._call("abort")

    def repeat_commit(self) -> None:
        """Sends the last EndTxn again, as if its answer had been lost. Only franz-go can."""
        self._call("repeat_commit")

    def _call(self, command: str, **arguments: object) -> Any:  # noqa: ANN401 - any JSON value
        return self._client.call(command, **self._arguments, **arguments)
