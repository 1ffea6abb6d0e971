"""librdkafka and kafka-python. A test compares what is read with what the producer was told."""

import random
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import kafka  # type: ignore[import-untyped]
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from driver.checks import PATIENCE, Failure, expect, wait_until

VALUE_BYTES = 1000
YESTERDAY = int(time.time() - 86_400) * 1000
LATEST, EARLIEST, GREATEST_TIMESTAMP, EARLIEST_LOCAL, LATEST_TIERED, EARLIEST_PENDING = range(-1, -7, -1)


class Record(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp: int
    key: str
    value: str

    def __repr__(self) -> str:
        return f"{self.topic}:{self.partition}@{self.offset} at {self.timestamp}, {self.key}={self.value[:20]}"


def record_of(message: Message) -> Record:
    topic, partition, offset = message.topic(), message.partition(), message.offset()
    assert topic is not None and partition is not None and offset is not None
    key, value = ((it or b"").decode(errors="replace") for it in (message.key(), message.value()))
    return Record(topic, partition, offset, message.timestamp()[1], key, value)


def expect_records(what: str, actual: Iterable[Record], expected: Iterable[Record]) -> None:
    actual, expected = sorted(actual), sorted(expected)
    if actual != expected:
        lacking, surplus = sorted(set(expected) - set(actual)), sorted(set(actual) - set(expected))
        raise Failure(f"{what}: got {len(actual)} of {len(expected)}, without {lacking[:3]}, and with {surplus[:3]}")


def settings_for(servers: str) -> dict[str, Any]:
    # By default, librdkafka takes up to a second to learn of a new leader, and ten to connect again.
    quick = {"topic.metadata.refresh.interval.ms": 1000, "reconnect.backoff.max.ms": 200, "retry.backoff.max.ms": 200}
    return {"bootstrap.servers": servers, "log_level": 0, **quick}


class Writer:
    def __init__(self, servers: str, settings: Mapping[str, object] | None = None) -> None:
        # Small batches, so that offsets and times fall both between batches and inside them.
        own = {"enable.idempotence": True, "batch.num.messages": 40}
        self.producer = Producer({**settings_for(servers), **own, **(settings or {})})
        self._reports: list[tuple[KafkaError | None, Message]] = []

    def send(self, topic: str, partition: int, key: str, value: str, timestamp: int = 0) -> None:
        """A timestamp of 0 is now."""
        self.producer.produce(
            topic, value, key, partition, on_delivery=lambda *it: self._reports.append(it), timestamp=timestamp
        )

    def flush(self) -> list[Record]:
        """What has been sent since the last call."""
        expect("the records without an answer", self.producer.flush(PATIENCE), 0)
        reports, self._reports = self._reports, []
        for error, _ in reports:
            if error:
                raise KafkaException(error)
        return sorted(record_of(message) for _, message in reports)

    def fill(self, topic: str, partitions: int, timestamps: Sequence[int]) -> list[Record]:
        """Gives each partition a record for each timestamp."""
        for number, timestamp in enumerate(timestamps):
            for partition in range(partitions):
                self.send(topic, partition, str(number), random.randbytes(VALUE_BYTES // 2).hex(), timestamp)
        return self.flush()


def transactional(servers: str, name: str) -> Writer:
    writer = Writer(servers, {"transactional.id": name, "transaction.timeout.ms": 600_000})
    writer.producer.init_transactions(PATIENCE)
    return writer


def write_old(servers: str, topic: str, partitions: int, count: int) -> list[Record]:
    return Writer(servers).fill(topic, partitions, range(YESTERDAY, YESTERDAY + count))


def write_new(servers: str, topic: str, partitions: int, count: int) -> list[Record]:
    return Writer(servers).fill(topic, partitions, [0] * count)


class Reader:
    """One consumer of several partitions, each from its own offset. It reads only what is committed."""

    def __init__(self, servers: str, topic: str, starts: Iterable[int], settings: Mapping[str, object] | None = None):
        own = {
            "group.id": "reader",
            "enable.auto.commit": False,
            "auto.offset.reset": "error",
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": 50,
            "fetch.error.backoff.ms": 100,
            # So that only the broker stands between a damaged record and the test.
            "check.crcs": False,
        }
        self._consumer = Consumer({**settings_for(servers), **own, **(settings or {})})
        assigned = [TopicPartition(topic, partition, offset) for partition, offset in enumerate(starts)]
        self._consumer.assign(assigned)
        self.unfinished = set(range(len(assigned)))
        self.records: list[Record] = []
        self._last: dict[int, int] = {}

    def poll(self) -> None:
        """Takes all that has arrived."""
        while (message := self._consumer.poll(0)) is not None:
            error = message.error()
            if error is None:
                record = record_of(message)
                if record.offset <= self._last.get(record.partition, -1):
                    raise Failure(f"{record} came out of order")
                self._last[record.partition] = record.offset
                self.records.append(record)
            elif error.code() == KafkaError._PARTITION_EOF:
                self.unfinished -= {message.partition()}
            else:
                raise KafkaException(error)

    def read_until(self, what: str, condition: Callable[[], object]) -> None:
        def holds() -> object:
            self.poll()
            return condition()

        wait_until(what, holds)

    def finish(self) -> list[Record]:
        self.read_until("the consumer is at every end", lambda: not self.unfinished)
        return self.records

    def close(self) -> None:
        self._consumer.close()


def read_from(
    servers: str, topic: str, starts: Iterable[int], settings: Mapping[str, object] | None = None
) -> list[Record]:
    with closing(Reader(servers, topic, starts, settings)) as reader:
        return reader.finish()


def read(servers: str, topic: str, partitions: int, settings: Mapping[str, object] | None = None) -> list[Record]:
    return read_from(servers, topic, [EARLIEST] * partitions, settings)


def read_with_kafka_python(servers: str, topic: str, partitions: int) -> list[Record]:
    assigned = [kafka.TopicPartition(topic, partition) for partition in range(partitions)]
    records: list[Record] = []
    consumer = kafka.KafkaConsumer(
        bootstrap_servers=servers,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        fetch_max_wait_ms=50,
        # It would compute them in Python, which takes longer than all the rest.
        check_crcs=False,
    )
    with closing(consumer):
        consumer.assign(assigned)
        ends = consumer.end_offsets(assigned)

        def is_done() -> bool:
            for batch in consumer.poll(100, max_records=10_000).values():
                records.extend(
                    Record(topic, it.partition, it.offset, it.timestamp, it.key.decode(), it.value.decode())
                    for it in batch
                )
            return all(consumer.position(it) >= ends[it] for it in assigned)

        wait_until("kafka-python is at every end", is_done)
    return records


class Admin(kafka.KafkaAdminClient):  # type: ignore[misc]
    """librdkafka knows none of tiering's special timestamps, and kafka-python would not send -6."""

    def _list_partition_offsets_request(self, timestamps: Mapping[Any, int], isolation_level: int) -> Any:
        known = dict.fromkeys(timestamps, LATEST)
        request = super()._list_partition_offsets_request(known, isolation_level)
        for topic in request.topics:
            for asked in topic.partitions:
                asked.timestamp = timestamps[topic.name, asked.partition_index]
        return request


def list_offsets(servers: str, topic: str, partitions: int, timestamp: int, *, committed: bool = False) -> list[int]:
    asked = {kafka.TopicPartition(topic, partition): timestamp for partition in range(partitions)}
    found: dict[Any, Any] = {}

    def is_answered() -> bool:
        # A new leader gives these until it knows its offsets, and kafka-python does not ask again.
        with suppress(kafka.errors.OffsetNotAvailableError, kafka.errors.LeaderNotAvailableError):
            found.update(admin.list_partition_offsets(asked, isolation_level=int(committed)))
        return bool(found)

    with closing(Admin(bootstrap_servers=servers)) as admin:
        wait_until("the leaders tell their offsets", is_answered)
    return [found[it].offset for it in asked]


def await_markers(servers: str, topic: str, partitions: int) -> None:
    """A transaction's markers follow the answer to its end. Until then, a consumer stops short of it."""
    ends = partial(list_offsets, servers, topic, partitions, LATEST)
    wait_until(f"no transaction is open in {topic}", lambda: ends(committed=True) == ends(committed=False))
