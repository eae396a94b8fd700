"""Has aiokafka join a group, take a number of records, commit exactly those, and leave."""

import asyncio
import json
import sys

from aiokafka import AIOKafkaConsumer


async def main() -> None:
    request = json.loads(input())
    consumer = AIOKafkaConsumer(
        request["topic"],
        bootstrap_servers=sys.argv[1],
        group_id=request["group"],
        enable_auto_commit=False,
        auto_offset_reset="earliest",
    )
    async with consumer:
        records = [await consumer.getone() for _ in range(request["count"])]
        await consumer.commit()
    taken = [
        {"partition": read.partition, "offset": read.offset, "value": read.value.decode()}
        for read in records
    ]
    print(json.dumps({"result": taken}))


if __name__ == "__main__":
    asyncio.run(main())
