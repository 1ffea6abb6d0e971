import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def produce(servers, topic):
    async with AIOKafkaProducer(bootstrap_servers=servers, enable_idempotence=True) as producer:
        results = []
        while line := (await asyncio.to_thread(sys.stdin.buffer.readline)).strip():
            results.append(await producer.send(topic, key=line, value=line))
        await asyncio.gather(*results)


async def consume(servers, topic, group, count):
    async with AIOKafkaConsumer(
        topic, bootstrap_servers=servers, group_id=group, auto_offset_reset="earliest", enable_auto_commit=False
    ) as consumer:
        seen = set()
        while len(seen) < int(count):
            record = await consumer.getone()
            print(record.partition, record.value.decode(), flush=True)
            seen.add(record.value)
        await consumer.commit()


verb, servers, *rest = sys.argv[1:]
asyncio.run({"produce": produce, "consume": consume}[verb](servers.split(","), *rest))
