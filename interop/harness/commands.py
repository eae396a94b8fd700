"""Running a command-line program to its end."""

import shlex
import subprocess
from pathlib import Path

from harness.waiting import DEADLINE_SECONDS

KAFKA_LAUNCHER = Path(__file__).parents[1] / "kafka" / "kafka"


class CommandError(Exception):
    """A program exited with a status other than 0."""


def run(*command: object, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=stdin, capture_output=True, timeout=DEADLINE_SECONDS)
    if done.returncode != 0:
        output = (done.stdout[-2000:] + done.stderr[-4000:]).decode(errors="replace")
        raise CommandError(f"{shlex.join(words)} exited with {done.returncode}:\n{output}")
    return done


def kafka_tool(name: str, *arguments: object, stdin: bytes = b"") -> str:
    """Returns what one of Kafka's tools printed. Some report errors yet exit with 0, so callers
    must check the text."""
    done = run(KAFKA_LAUNCHER, name, *arguments, stdin=stdin)
    print(done.stderr.decode(), end="")
    return done.stdout.decode()
