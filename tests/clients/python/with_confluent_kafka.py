import sys
import time
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, Producer


def produce(settings, topic):
    errors = []
    producer = Producer(settings | {"enable.idempotence": True, "compression.type": "zstd"})
    for line in map(str.strip, sys.stdin):
        producer.produce(topic, key=line, value=line, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    for error in filter(None, errors):
        raise KafkaException(error)


def consume(settings, topic, group, count):
    consumer = Consumer(settings | {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False})
    consumer.subscribe([topic])
    seen = set()
    while len(seen) < int(count):
        record = consumer.poll()
        if record.error():
            raise KafkaException(record.error())
        print(record.partition(), record.value().decode(), flush=True)
        seen.add(record.value())
    for partition in consumer.commit(asynchronous=False):
        if partition.error:
            raise KafkaException(partition.error)
    consumer.close()


verb, servers, *rest = (it for it in sys.argv[1:] if "=" not in it)
settings = {"bootstrap.servers": servers} | dict(it.split("=", 1) for it in sys.argv[1:] if "=" in it)
if token_file := settings.pop("token.file", None):
    settings["oauth_cb"] = lambda _: (Path(token_file).read_text(), time.time() + 3600)
{"produce": produce, "consume": consume}[verb](settings, *rest)
