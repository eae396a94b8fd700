"""The examples of Ringmill's Rust client, which Cargo builds beside the broker."""

import subprocess
import tempfile
from pathlib import Path
from typing import Self

from harness.broker import HEARTBEAT_MS
from harness.diary import Place
from harness.waiting import DEADLINE_SECONDS


def example(ringmill: Path, name: str) -> Path:
    path = ringmill.parent / "examples" / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: cargo build --workspace --examples")
    return path


class RustMember:
    """The `group` example. It is killed at the end of a `with` block, unless it has left."""

    def __init__(
        self, ringmill: Path, bootstrap: str, group: str, topic: str, settings: dict[str, str]
    ) -> None:
        usual = {"auto.offset.reset": "earliest", "heartbeat.interval.ms": str(HEARTBEAT_MS)}
        properties = [f"{name}={value}" for name, value in (usual | settings).items()]
        command = [str(example(ringmill, "group")), bootstrap, group, topic, *properties]
        self._topic = topic
        self._printed = tempfile.NamedTemporaryFile()  # noqa: SIM115 - closed in __exit__
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=self._printed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._printed.close()

    def leave(self) -> None:
        self._process.communicate(timeout=DEADLINE_SECONDS)
        assert self._process.returncode == 0

    def share(self) -> list[int]:
        owned: set[int] = set()
        for kind, *words in self._lines():
            if kind == "assigned":
                owned.update(map(int, words))
            elif kind != "read":
                owned.difference_update(map(int, words))
        return sorted(owned)

    def read(self) -> list[Place]:
        """In the order of reading."""
        reads = (words for kind, *words in self._lines() if kind == "read")
        return [Place(self._topic, int(words[0]), int(words[1])) for words in reads]

    def _lines(self) -> list[list[str]]:
        assert not self._process.poll(), "the member has failed"
        *whole, _unfinished = Path(self._printed.name).read_text().split("\n")
        return [line.split() for line in whole]
