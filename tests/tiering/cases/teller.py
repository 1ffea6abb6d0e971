"""Runs transactions until it is killed: python -m cases.teller SERVERS NAME

Each writes to every partition of three topics, and commits an offset of the group NAME. Every third is aborted. Before
it commits one, it prints that transaction's records as a line of JSON.
"""

import itertools
import json
import sys

from confluent_kafka import Consumer, TopicPartition
from driver.checks import PATIENCE

from .clients import settings_for, transactional

ORDERS, PAYMENTS, BALANCES = "orders", "payments", "balances"
PARTITIONS = {ORDERS: 3, PAYMENTS: 2, BALANCES: 2}


def main(servers: str, name: str) -> None:
    writer = transactional(servers, name)
    group = Consumer({**settings_for(servers), "group.id": name}).consumer_group_metadata()
    for number in itertools.count():
        writer.producer.begin_transaction()
        for topic, partitions in PARTITIONS.items():
            for partition in range(partitions):
                writer.send(topic, partition, name, str(number))
        records = writer.flush()
        (read,) = (it for it in records if (it.topic, it.partition) == (ORDERS, 0))
        writer.producer.send_offsets_to_transaction([TopicPartition(ORDERS, 0, read.offset + 1)], group, PATIENCE)
        if number % 3 == 2:
            writer.producer.abort_transaction(PATIENCE)
        else:
            print(json.dumps(records), flush=True)
            writer.producer.commit_transaction(PATIENCE)


if __name__ == "__main__":
    main(*sys.argv[1:])
