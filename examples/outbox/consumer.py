"""Copies a topic's records into the table `received`, each exactly once."""

import argparse
import sqlite3
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

SCHEMA = """
PRAGMA journal_mode = WAL;
-- Nothing here is unique, so a record that came twice would show twice.
CREATE TABLE IF NOT EXISTS received (value TEXT);
CREATE TABLE IF NOT EXISTS positions (partition INTEGER PRIMARY KEY, next INTEGER NOT NULL);
"""

# It changes no row if this record is done already, as it may be when a second consumer has been started.
ADVANCE = """
INSERT INTO positions VALUES (?, ?)
ON CONFLICT (partition) DO UPDATE SET next = excluded.next WHERE next < excluded.next
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database")
    parser.add_argument("servers", help="HOST:PORT,...")
    parser.add_argument("topic")
    arguments = parser.parse_args()
    topic: str = arguments.topic
    database = sqlite3.connect(arguments.database, timeout=60)
    database.executescript(SCHEMA)

    consumer = Consumer(
        {
            "bootstrap.servers": arguments.servers,
            # Hides what a relay wrote in a transaction that it did not live to commit.
            "isolation.level": "read_committed",
            "auto.offset.reset": "error",
            # The library wants a name, but no group is joined, and no offset is stored in one.
            "group.id": f"{topic}-consumer",
            "enable.auto.commit": False,
        }
    )
    found = consumer.list_topics(topic).topics[topic]
    if found.error:
        sys.exit(f"Cannot read {topic}: {found.error.str()}. Has it been created?")
    positions = dict(database.execute("SELECT partition, next FROM positions"))
    consumer.assign([TopicPartition(topic, it, positions.get(it, OFFSET_BEGINNING)) for it in found.partitions])

    while True:
        records = consumer.consume(500, timeout=0.05)
        # One transaction holds both a record's effect and the note that it is done.
        with database:
            for record in records:
                offset = record.offset()
                if (error := record.error()) or offset is None:
                    sys.exit(f"Cannot read {topic}: {error}")
                if database.execute(ADVANCE, [record.partition(), offset + 1]).rowcount:
                    database.execute("INSERT INTO received VALUES (CAST(? AS TEXT))", [record.value()])


if __name__ == "__main__":
    main()
