"""Writes until it is killed, and prints each acknowledged record at once: python -m power.load NEW_TOPIC"""

import json
import os
import random
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from itertools import count
from traceback import print_exception

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicPartition
from driver.checks import PATIENCE

from .guests import SERVERS
from .records import EVENTS, PARTITIONS, TRANSFERS, Record, committed_transfers, consumer, transactional_producer


def report(message: Message) -> None:
    os.write(1, f"{json.dumps(Record.of(message))}\n".encode())


def on_delivery(then: Callable[[Message], None], error: KafkaError | None, message: Message) -> None:
    if error:
        raise KafkaException(error)
    then(message)


def write_events(new_topic: str) -> None:
    """The new topic's folder, files and metadata are no older than this load."""
    producer = Producer({"bootstrap.servers": SERVERS, "enable.idempotence": True})
    targets = [(new_topic, 0), *((EVENTS, it) for it in PARTITIONS)]
    while True:
        for topic, partition in random.choices(targets, k=8):
            # A small write is synced in the redo file, and a large one in its own segment.
            value = random.randbytes(70_000 if random.random() < 0.02 else random.randrange(1000))
            producer.produce(topic, value, str(time.time_ns()), partition, on_delivery=partial(on_delivery, report))
        producer.flush()
        time.sleep(random.uniform(0, 0.3))


def write_transfers() -> None:
    producer, group = transactional_producer(), consumer().consumer_group_metadata()
    # Otherwise librdkafka looks for the topic's leaders only a second later.
    producer.list_topics(TRANSFERS, PATIENCE)
    for number in count(committed_transfers() + 1):
        written: list[Message] = []
        producer.begin_transaction()
        for partition in PARTITIONS:
            noted = partial(on_delivery, written.append)
            producer.produce(TRANSFERS, random.randbytes(100), str(number), partition, on_delivery=noted)
        producer.send_offsets_to_transaction([TopicPartition(TRANSFERS, 0, number)], group)
        producer.commit_transaction()
        for message in written:
            report(message)
        time.sleep(random.uniform(0, 1))


pool = ThreadPoolExecutor()
failed = next(as_completed([pool.submit(write_events, sys.argv[1]), pool.submit(write_transfers)]))
print_exception(failed.exception())
# An ordinary exit would wait for the other writer.
os._exit(1)
