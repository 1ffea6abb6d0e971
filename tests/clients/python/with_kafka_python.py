import sys

from kafka import KafkaConsumer, KafkaProducer


def produce(servers, topic):
    producer = KafkaProducer(bootstrap_servers=servers, compression_type="gzip")
    results = [producer.send(topic, key=line, value=line) for line in map(bytes.strip, sys.stdin.buffer)]
    for result in results:
        result.get()
    producer.close()


def consume(servers, topic, group, count):
    consumer = KafkaConsumer(
        topic, bootstrap_servers=servers, group_id=group, auto_offset_reset="earliest", enable_auto_commit=False
    )
    seen = set()
    while len(seen) < int(count):
        record = next(consumer)
        print(record.partition, record.value.decode(), flush=True)
        seen.add(record.value)
    consumer.commit()
    consumer.close()


verb, servers, *rest = sys.argv[1:]
{"produce": produce, "consume": consume}[verb](servers.split(","), *rest)
