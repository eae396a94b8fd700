"""The `ringmill link` commands, and the brokers that they are run against."""

import json
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.broker import Implementation
from harness.commands import run
from harness.librdkafka import Librdkafka
from harness.waiting import DEADLINE_SECONDS, wait_until

Json = dict[str, Any]

# Each look at a link starts a process.
_POLL_SECONDS = 0.1
# Ends a command with its own message, before the harness would kill it.
_PATIENCE = ("--timeout", DEADLINE_SECONDS * 2 // 3)


def with_overrides(implementation: Implementation, *settings: str) -> Implementation:
    return replace(
        implementation,
        overrides=(*implementation.overrides, *settings),
        cluster_overrides=(*implementation.cluster_overrides, *settings),
    )


@dataclass(frozen=True)
class Link:
    ringmill: Path
    # The target's brokers.
    bootstrap: str
    name: str

    def create(self, source: str, *flags: object) -> Json:
        """Mirrors the topics that begin with the link's name."""
        return self.command("create", "--source", source, "--topics", f"{self.name}.*", *flags)

    def command(self, verb: str, *flags: object) -> Json:
        answer: Json = json.loads(run(*self._words(verb, *flags), "--json").stdout)
        return answer

    def refusal(self, verb: str, *flags: object, status: int = 1) -> str:
        """Returns all that a command printed before it exited with that status."""
        words = [str(word) for word in self._words(verb, *flags)]
        done = subprocess.run(words, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
        print(printed := done.stdout + done.stderr)
        assert done.returncode == status, printed
        return printed

    def topics(self) -> dict[str, Json]:
        return {row["topic"]: row for row in self.command("describe")["topics"]}

    def wait_for_state(self, topic: str, state: str) -> Json:
        def reached() -> bool:
            return bool(self.topics().get(topic, {}).get("state") == state)

        wait_until(reached, f"the mirror {topic} is {state}", _POLL_SECONDS)
        return self.topics()[topic]

    def wait_for_copy(self, source: Librdkafka, target: Librdkafka, *topics: str) -> None:
        """Waits until the mirrors have what the source has now."""
        goals: dict[str, dict[int, int]] = {}

        def copied() -> bool:
            for topic in topics:
                goal = goals.get(topic) or source.ends(topic)
                if not goal or len(goal) < len(source.partitions(topic)):
                    return False
                goals[topic], ends = goal, target.ends(topic)
                if any(ends.get(partition, -1) < end for partition, end in goal.items()):
                    return False
            return True

        try:
            wait_until(copied, f"{topics} are copied", _POLL_SECONDS)
        except TimeoutError as error:
            raise TimeoutError(f"{error}, up to {goals}; the link says {self.topics()}") from None

    def verify(self) -> Json:
        verified = self.command("verify", *_PATIENCE)
        assert verified["differences"] == []
        return verified

    def promote(self) -> Json:
        promoted = self.command("promote", "--quiet-period", 0.5, *_PATIENCE)
        assert {row["state"] for row in self.topics().values()} == {"promoted"}
        return promoted

    def _words(self, verb: str, *flags: object) -> tuple[object, ...]:
        connection = ("--bootstrap-server", self.bootstrap)
        return (self.ringmill, "link", verb, "--link", self.name, *connection, *flags)
