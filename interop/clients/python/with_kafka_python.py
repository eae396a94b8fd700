"""Has kafka-python join a group, take a number of records, commit exactly those, and leave."""

import json
import sys
from contextlib import closing
from itertools import islice

from kafka import KafkaConsumer


def main() -> None:
    request = json.loads(input())
    consumer = KafkaConsumer(
        request["topic"],
        bootstrap_servers=sys.argv[1],
        group_id=request["group"],
        enable_auto_commit=False,
        auto_offset_reset="earliest",
    )
    with closing(consumer):
        taken = [
            {"partition": read.partition, "offset": read.offset, "value": read.value.decode()}
            for read in islice(consumer, request["count"])
        ]
        consumer.commit()
    print(json.dumps({"result": taken}))


if __name__ == "__main__":
    main()
