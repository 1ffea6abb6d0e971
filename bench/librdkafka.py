"""An idempotent producer with librdkafka's default timeouts, for failover.go.

It prints a line once it is writing, and goes on until its input has ended and a later record is acknowledged. Then it
prints how many records it wrote, and the longest that one waited, in seconds.
"""

import select
import sys
import time

from confluent_kafka import KafkaError, KafkaException, Message, Producer

servers, topic, first_timestamp = sys.argv[1:]
producer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, "log_level": 0})
waits: list[float] = []


def write() -> None:
    began = time.monotonic()

    def note(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)
        waits.append(time.monotonic() - began)

    producer.produce(topic, b"", timestamp=int(first_timestamp) + len(waits), on_delivery=note)
    producer.flush()


write()
print("writing", flush=True)
while not select.select([sys.stdin], [], [], 0.005)[0]:
    write()
write()
print(len(waits), max(waits[1:]))
