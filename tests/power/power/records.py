"""What the load writes, and how it is read back with librdkafka."""

import time
import zlib
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from driver.checks import PATIENCE, Failure

from .guests import SERVERS

PARTITIONS = range(3)
EVENTS = "events"
TRANSFERS = "transfers"
"""Transaction n writes the key n to each partition, and commits the offset n for a group of the same name."""

Partition = tuple[str, int]


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    key: int
    checksum: int

    @classmethod
    def of(cls, message: Message) -> Self:
        topic, partition, offset, key = message.topic(), message.partition(), message.offset(), message.key()
        assert topic and partition is not None and offset is not None and key
        return cls(topic, partition, offset, int(key), zlib.crc32(message.value() or b""))


def consumer() -> Consumer:
    settings = {"enable.auto.commit": False, "enable.partition.eof": True, "auto.offset.reset": "earliest"}
    return Consumer({"bootstrap.servers": SERVERS, "group.id": TRANSFERS, "check.crcs": True, **settings})


def transactional_producer() -> Producer:
    """Also ends the transaction that a power cut has left open."""
    producer = Producer({"bootstrap.servers": SERVERS, "transactional.id": TRANSFERS})
    producer.init_transactions(PATIENCE)
    return producer


def committed_transfers() -> int:
    with closing(consumer()) as client:
        (committed,) = client.committed([TopicPartition(TRANSFERS, 0)], PATIENCE)
    if committed.error:
        raise KafkaException(committed.error)
    return max(0, committed.offset)


def read(starts: Mapping[Partition, int]) -> list[Record]:
    """The committed records from these offsets on."""
    records, unfinished = [], set(starts)
    with closing(consumer()) as client:
        client.assign([TopicPartition(*partition, offset) for partition, offset in starts.items()])
        heard = time.monotonic()
        while unfinished:
            if time.monotonic() - heard > PATIENCE:
                raise Failure(f"waited {PATIENCE} s in vain for the ends of {unfinished}")
            if (message := client.poll(1)) is None:
                continue
            heard = time.monotonic()
            if not (error := message.error()):
                records.append(Record.of(message))
            elif error.code() == KafkaError._PARTITION_EOF:
                unfinished -= {(message.topic(), message.partition())}
            else:
                raise KafkaException(error)
    return records
