"""Running Kafka's DumpLogSegments (kafka-dump-log.sh), and picking numbers out of its text."""

import re
from pathlib import Path

from harness.commands import KAFKA_LAUNCHER, run

# The tool says this of every segment that does not begin at offset 0, Kafka's own included.
_FALSE_GAP = re.compile(r"Non-consecutive offsets in \S+\n  -1 is followed by \d+\n")
_ANY_GAPS = re.compile(r"Non-consecutive offsets in \S+\n(  -?\d+ is followed by \d+\n)+")


def dump(files: list[Path], *options: str, compacted: bool = False) -> list[str]:
    """Returns the text about each file."""
    done = run(KAFKA_LAUNCHER, "dump-log", "--files", ",".join(map(str, files)), *options)
    # Mismatches and gaps leave the exit status at 0.
    complaints = (_ANY_GAPS if compacted else _FALSE_GAP).sub("", done.stderr.decode())
    assert not complaints, complaints
    sections = done.stdout.decode().split("Dumping ")[1:]
    assert len(sections) == len(files), sections
    return sections


def numbers(pattern: str, text: str) -> list[tuple[int, ...]]:
    return [tuple(map(int, found.groups())) for found in re.finditer(pattern, text, re.MULTILINE)]
