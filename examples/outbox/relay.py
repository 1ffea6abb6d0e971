"""Moves the rows of an outbox table to a topic, each exactly once."""

import argparse
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

UNSENT = "SELECT id, key, value FROM outbox WHERE id > ? ORDER BY id LIMIT 500"
TIMEOUT = 10


def start_again(reason: str) -> None:
    """Whatever went wrong, the way back from a crash also leads back from it."""
    print(f"Starting again: {reason}", file=sys.stderr, flush=True)
    os.execv(sys.executable, sys.orig_argv)


@contextmanager
def deadline() -> Iterator[None]:
    """When a group's coordinator dies, librdkafka can wait for it for ever, whatever timeout the call was given."""
    timer = threading.Timer(TIMEOUT, start_again, [f"a transaction has taken {TIMEOUT} seconds"])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def relay(database: sqlite3.Connection, servers: str, topic: str) -> None:
    [(name,)] = database.execute("SELECT name FROM identity")
    producer = Producer({"bootstrap.servers": servers, "transactional.id": name})
    # Shuts out any earlier relay, and settles the transaction that it left behind.
    producer.init_transactions(TIMEOUT)

    # The id of the last row sent is kept as a group's offset, because a transaction can commit one with its records.
    with closing(Consumer({"bootstrap.servers": servers, "group.id": name})) as bookmark:
        (stored,) = bookmark.committed([TopicPartition(topic, 0)], TIMEOUT)
        if stored.error:
            raise KafkaException(stored.error)
        group = bookmark.consumer_group_metadata()
    last_sent = stored.offset

    while True:
        while not (rows := database.execute(UNSENT, [last_sent]).fetchall()):
            time.sleep(0.05)

        producer.begin_transaction()
        for _, key, value in rows:
            producer.produce(topic, key=key, value=value)
        last_sent = rows[-1][0]
        with deadline():
            producer.send_offsets_to_transaction([TopicPartition(topic, 0, last_sent)], group)
            producer.commit_transaction()

        # Only tidying: if the relay dies before this, the stored offset keeps the rows from being sent again.
        with database:
            database.execute("DELETE FROM outbox WHERE id <= ?", [last_sent])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", type=Path)
    parser.add_argument("servers", help="HOST:PORT,...")
    parser.add_argument("topic")
    arguments = parser.parse_args()
    if not arguments.database.is_file():
        parser.error(f"{arguments.database} does not exist: run shop.py first")
    database = sqlite3.connect(arguments.database, timeout=60)
    try:
        relay(database, arguments.servers, arguments.topic)
    except KafkaException as exception:
        error = exception.args[0]
        if error.fatal():
            sys.exit(f"Stopping: {error.str()}")
        time.sleep(1)
        start_again(error.str())


if __name__ == "__main__":
    main()
