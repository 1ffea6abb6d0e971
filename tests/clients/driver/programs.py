"""How each client and each of Kafka's tools is started.

Every client is a small program with the same two commands. It exits with 0 only if all went well.

    produce SERVERS TOPIC               Writes each line of its input as it arrives, as both key and value.
    consume SERVERS TOPIC GROUP COUNT   Prints "PARTITION VALUE" for each record until it has seen COUNT different
                                        values, commits, and leaves. A new group starts at the beginning.

Those that know Kafka's names for settings also take NAME=VALUE at the end.
"""

from dataclasses import dataclass
from pathlib import Path

from .cluster import Brokers
from .processes import Process

HERE = Path(__file__).resolve().parents[1]
ROOT = HERE.parents[1]
INSTALLED = ROOT / "target" / "clients"


def java(kind: str, log_level: str = "warn") -> tuple[str, ...]:
    """A JVM that starts quickly, with the jars that `install` fetched under this name."""
    return (
        "java",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-classpath",
        f"{INSTALLED / kind}:{INSTALLED / kind}/*",
    )


JAVA = java("java")
PYTHON = INSTALLED / "python/bin/python"


@dataclass(frozen=True)
class Client:
    needs: str
    command: tuple[object, ...]
    consumer_settings: tuple[str, ...] = ()

    def produce(self, cluster: Brokers, topic: str, *settings: str) -> Process:
        return cluster.processes.start("producer", [*self.command, "produce", cluster.servers, topic, *settings])

    def consume(self, cluster: Brokers, topic: str, group: str, count: int, *settings: str) -> Process:
        command = [*self.command, "consume", cluster.servers, topic, group, count, *self.consumer_settings, *settings]
        return cluster.processes.start(f"consumer-in-{group}", command)


CLASSIC, KIP_848 = ("group.protocol=classic",), ("group.protocol=consumer",)
CLIENTS = {
    "java": Client("java", (*JAVA, "Client"), CLASSIC),
    "java-848": Client("java", (*JAVA, "Client"), KIP_848),
    "confluent-kafka": Client("python", (PYTHON, HERE / "python/with_confluent_kafka.py"), CLASSIC),
    "confluent-kafka-848": Client("python", (PYTHON, HERE / "python/with_confluent_kafka.py"), KIP_848),
    "kcat": Client("kcat", (HERE / "kcat/client",)),
    "franz-go": Client("go", (INSTALLED / "go/client", "franz-go")),
    "sarama": Client("go", (INSTALLED / "go/client", "sarama")),
    "kafka-go": Client("go", (INSTALLED / "go/client", "kafka-go")),
    "kafkajs": Client("node", ("node", INSTALLED / "node/client.js")),
    "kafka-python": Client("python", (PYTHON, HERE / "python/with_kafka_python.py")),
    "aiokafka": Client("python", (PYTHON, HERE / "python/with_aiokafka.py")),
}

TOOLS = {
    "kafka-acls": "AclCommand",
    "kafka-configs": "ConfigCommand",
    "kafka-console-consumer": "consumer.ConsoleConsumer",
    "kafka-console-producer": "ConsoleProducer",
    "kafka-consumer-groups": "consumer.group.ConsumerGroupCommand",
    "kafka-delete-records": "DeleteRecordsCommand",
    "kafka-dump-log": "DumpLogSegments",
    "kafka-get-offsets": "GetOffsetShell",
    "kafka-leader-election": "LeaderElectionCommand",
    "kafka-log-dirs": "LogDirsCommand",
    "kafka-metadata-quorum": "MetadataQuorumCommand",
    "kafka-reassign-partitions": "reassign.ReassignPartitionsCommand",
    "kafka-share-groups": "consumer.group.ShareGroupCommand",
    "kafka-topics": "TopicCommand",
    "kafka-transactions": "TransactionsCommand",
}


def start_tool(cluster: Brokers, name: str, *arguments: object) -> Process:
    servers = [] if name == "kafka-dump-log" else ["--bootstrap-server", cluster.servers]
    return cluster.processes.start(name, [*JAVA, f"org.apache.kafka.tools.{TOOLS[name]}", *servers, *arguments])


def tool(cluster: Brokers, name: str, *arguments: object) -> str:
    """Runs a tool that must succeed, and returns what it printed."""
    return start_tool(cluster, name, *arguments).finish()
