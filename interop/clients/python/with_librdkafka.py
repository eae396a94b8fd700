"""Has librdkafka join a group, take a number of records, commit exactly those, and leave."""

import json
import sys
from contextlib import closing

from confluent_kafka import Consumer, KafkaException


def main() -> None:
    request = json.loads(input())
    settings = {
        "bootstrap.servers": sys.argv[1],
        "group.id": request["group"],
        "enable.auto.commit": False,
        "auto.offset.reset": "earliest",
        **request["settings"],
    }
    taken: list[dict[str, object]] = []
    with closing(Consumer(settings)) as consumer:
        consumer.subscribe([request["topic"]])
        while len(taken) < request["count"]:
            if (read := consumer.poll(0.1)) is None:
                continue
            if error := read.error():
                raise KafkaException(error)
            value = (read.value() or b"").decode()
            taken.append({"partition": read.partition(), "offset": read.offset(), "value": value})
        consumer.commit(asynchronous=False)
    print(json.dumps({"result": taken}))


if __name__ == "__main__":
    main()
