"""One node of Apache Kafka with TLS, SCRAM and ACLs, and the settings that secure Highwater in the same way."""

import socket
from contextlib import suppress
from pathlib import Path

from .checks import wait_until
from .cluster import Brokers, Cluster, Port
from .programs import java, tool
from .security import MODULES, make_credentials

MECHANISM = "SCRAM-SHA-512"


def security(folder: Path) -> dict[str, object]:
    """The test itself uses the plain listener, as a super user."""
    return {
        "ssl.keystore.location": folder / "node.p12",
        "ssl.keystore.password": "hushed",
        "sasl.enabled.mechanisms": MECHANISM,
        "listener.name.sasl.scram-sha-512.sasl.jaas.config": f"{MODULES}.scram.ScramLoginModule required;",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
    }


def settings(folder: Path) -> dict[str, object]:
    make_credentials(folder)
    return security(folder) | {"listener.security.protocol.map": "SASL:SASL_SSL"}


class ApacheKafka(Brokers):
    def __init__(self, beside: Cluster) -> None:
        self._ports = plain, self._sasl, controller = Port(), Port(), Port()
        super().__init__(beside.binary, beside.processes, plain.address)
        settings = security(self.processes.folder) | {
            "node.id": 1,
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{plain.address},SASL://{self._sasl.address},CONTROLLER://{controller.address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL:SASL_SSL,CONTROLLER:PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller.address}",
            "log.dirs": self.processes.folder / "kafka-data",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "share.coordinator.state.topic.replication.factor": 1,
            "share.coordinator.state.topic.min.isr": 1,
            "share.coordinator.state.topic.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
        }
        self._file = self.processes.save_properties("kafka", settings)
        command = [*java("kafka"), "kafka.tools.StorageTool", "format", "--cluster-id", "old", "--config", self._file]
        self.processes.start("kafka-storage", command).finish()
        self.start()

    def start(self) -> None:
        self._node = self.processes.start("kafka", [*java("kafka"), "kafka.Kafka", self._file])
        wait_until("Kafka listens", lambda: self._node.alive() and all(map(accepts, self._ports)))

    def stop(self) -> None:
        self._node.terminate()

    def log(self) -> str:
        return self._node.output() + self._node.errors()

    def topics(self) -> list[str]:
        return tool(self, "kafka-topics", "--list", "--exclude-internal").split()

    def servers_at(self, _: str) -> str:
        return self._sasl.address


def accepts(port: Port) -> bool:
    with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port.number)):
        return True
    return False


def login(brokers: Cluster | ApacheKafka, user: str, password: str) -> dict[str, object]:
    return {
        "bootstrap.servers": brokers.servers_at("SASL"),
        "security.protocol": "SASL_SSL",
        "ssl.truststore.location": brokers.processes.folder / "trust.p12",
        "ssl.truststore.password": "hushed",
        "sasl.mechanism": MECHANISM,
        "sasl.jaas.config": f'{MODULES}.scram.ScramLoginModule required username="{user}" password="{password}";',
    }
