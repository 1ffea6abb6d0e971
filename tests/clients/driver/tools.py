"""A case for each of Kafka's tools. What one prints or does is compared with what `highwater` itself says."""

import json
import re
from pathlib import Path
from typing import Any

from .checks import expect, expect_match, wait_until
from .cluster import NODES, Cluster
from .processes import Process
from .programs import CLIENTS, start_tool, tool

TOPIC = "orders"
THROTTLED = "follower.replication.throttled.replicas"


def topics(cluster: Cluster) -> None:
    def run(*arguments: object) -> str:
        return tool(cluster, "kafka-topics", "--topic", TOPIC, *arguments)

    expect_match(run("--create", "--partitions", 2, "--config", "retention.ms=60000"), "^Created topic orders")
    run("--alter", "--partitions", 3)
    described, topic = run("--describe"), cluster.describe(TOPIC)
    expect_match(described, rf"TopicId: {topic['id']}\s+PartitionCount: 3\s+ReplicationFactor: 3.*retention.ms=60000")
    for it in topic["partitions"]:
        replicas, isr = (",".join(map(str, nodes)) for nodes in (replicas_of(it), it["isr"]))
        expect_match(
            described, rf"Partition: {it['partition']}\s+Leader: {it['leader']}\s+Replicas: {replicas}\s+Isr: {isr}\s"
        )

    cluster.create("other", 1)
    run("--delete")
    expect("the topics", tool(cluster, "kafka-topics", "--list").split(), ["other"])


def configs(cluster: Cluster) -> None:
    cluster.create(TOPIC, 1)
    topic = ("kafka-configs", "--entity-type", "topics", "--entity-name", TOPIC)
    tool(cluster, *topic, "--alter", "--add-config", "retention.ms=60000,flush.messages=1")
    tool(cluster, *topic, "--alter", "--delete-config", "flush.messages")
    refused = start_tool(cluster, *topic, "--alter", "--add-config", "retention.ms=soon")
    refused.finish(status=1)
    expect_match(refused.errors(), "InvalidConfigurationException.*retention.ms")
    expect("the topic's settings", cluster.describe(TOPIC)["settings"], {"retention.ms": "60000"})

    brokers = ("kafka-configs", "--entity-type", "brokers", "--entity-default")
    tool(cluster, *brokers, "--alter", "--add-config", "message.max.bytes=5000")
    described = tool(cluster, *topic, "--describe", "--all")
    expect_match(described, r"^ +retention.ms=60000 .*DYNAMIC_TOPIC_CONFIG:retention.ms=60000")
    expect_match(described, r"^ +max.message.bytes=5000 .*DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes=5000")


def console_producer(cluster: Cluster) -> None:
    cluster.create(TOPIC, 1)
    producer = start_tool(cluster, "kafka-console-producer", "--topic", TOPIC)
    producer.feed(range(100))
    producer.finish()
    expect("what the topic holds", cluster.read(TOPIC), list(range(100)))


def console_consumer(cluster: Cluster) -> None:
    cluster.create(TOPIC, 1)
    cluster.write(TOPIC, range(100))
    for numbers in (range(60), range(60, 100)):
        arguments = ("--topic", TOPIC, "--group", "readers", "--from-beginning", "--max-messages", len(numbers))
        printed = tool(cluster, "kafka-console-consumer", *arguments)
        expect("what it printed", printed.split(), list(map(str, numbers)))


def consumer_groups(cluster: Cluster) -> None:
    def run(*arguments: object) -> str:
        return tool(cluster, "kafka-consumer-groups", *arguments)

    cluster.create(TOPIC, 1)
    cluster.write(TOPIC, range(10))
    members = [CLIENTS[name].consume(cluster, TOPIC, name, count=1000) for name in ("java", "java-848")]
    wait_until("both groups have read all", lambda: all(it.output().count("\n") == 10 for it in members))
    described = run("--describe", "--all-groups")
    for group in ("java", "java-848"):
        # The commit may be yet to come.
        expect_match(described, rf"^{group} +orders +0 +\S+ +10 +\S+ +\S+ +/127.0.0.1 +consumer-{group}-1 *$")
    for member in members:
        member.finish()

    reset = run("--reset-offsets", "--group", "java", "--topic", TOPIC, "--shift-by", -3, "--execute")
    expect_match(reset, r"^java +orders +0 +7 *$")
    expect_match(run("--delete", "--group", "java-848"), "was successful")
    rows = [line.split() for line in run("--describe", "--all-groups").splitlines() if TOPIC in line]
    expect("offset, end and lag", rows, [["java", TOPIC, "0", "7", "10", "3", "-", "-", "-"]])


def reassign_partitions(cluster: Cluster) -> None:
    cluster.create(TOPIC, 1, replicas=2)
    cluster.write(TOPIC, range(100))

    def replicas() -> list[int]:
        return replicas_of(cluster.describe(TOPIC)["partitions"][0])

    # The leader gives way to the node that has no replica.
    target = [*(set(NODES) - set(replicas())), replicas()[1]]
    plan = save(cluster, {"version": 1, "partitions": [{"topic": TOPIC, "partition": 0, "replicas": target}]})
    command = ("kafka-reassign-partitions", "--reassignment-json-file", plan)
    expect_match(tool(cluster, *command, "--execute", "--throttle", 1_000_000), "^Successfully started .* orders-0")
    wait_until("the partition has moved", lambda: replicas() == target)
    expect("the throttled follower", cluster.describe(TOPIC)["settings"].get(THROTTLED), f"0:{target[0]}")

    expect_match(tool(cluster, *command, "--verify"), "^Reassignment of partition orders-0 is completed")
    wait_until("the throttle is lifted", lambda: cluster.describe(TOPIC)["settings"] == {})
    expect("the leader", cluster.each_partition(TOPIC, "leader"), [target[0]])
    expect("what the topic holds", cluster.read(TOPIC), list(range(100)))


def leader_election(cluster: Cluster) -> None:
    cluster.create(TOPIC, 1)
    (preferred,) = cluster.each_partition(TOPIC, "leader")
    cluster.kill(preferred)
    cluster.write(TOPIC, range(10))
    cluster.start(preferred)

    printed = tool(cluster, "kafka-leader-election", "--election-type", "preferred", "--topic", TOPIC, "--partition", 0)
    expect_match(printed, r"^Successfully completed leader election \(PREFERRED\) for partitions orders-0")
    wait_until("the first replica leads again", lambda: cluster.each_partition(TOPIC, "leader") == [preferred])


def log_dirs(cluster: Cluster) -> None:
    cluster.create(TOPIC, 1)
    cluster.write(TOPIC, range(100))
    printed = tool(cluster, "kafka-log-dirs", "--describe", "--topic-list", TOPIC)
    found = [
        (broker["broker"], directory["logDir"], directory["error"], it["partition"], it["size"], it["offsetLag"])
        for broker in json.loads(printed.splitlines()[-1])["brokers"]
        for directory in broker["logDirs"]
        for it in directory["partitions"]
    ]
    on_disk = [(it, str(cluster.data(it)), None, "orders-0", segment(cluster, it).stat().st_size, 0) for it in NODES]
    expect("the replicas", sorted(found), on_disk)


def metadata_quorum(cluster: Cluster) -> None:
    printed = tool(cluster, "kafka-metadata-quorum", "describe", "--status")
    fields = dict(re.findall(r"^(\w+): +(.*)$", printed, re.MULTILINE))
    status = cluster.status()
    leader = status["active_controller"]
    expect("the cluster and its leader", (fields["ClusterId"], int(fields["LeaderId"])), (status["cluster_id"], leader))
    expect(
        "the voters",
        {it["id"]: it["endpoints"] for it in json.loads(fields["CurrentVoters"])},
        {it["id"]: [f"CONTROLLER://{it['address']}"] for it in status["voters"]},
    )

    _, *rows = map(str.split, tool(cluster, "kafka-metadata-quorum", "describe", "--replication").splitlines())
    roles = [(node, "Leader" if node == leader else "Follower") for node in NODES]
    expect("the roles", sorted((int(row[0]), row[-1]) for row in rows), roles)


def get_offsets(cluster: Cluster) -> None:
    def offset_at(time: object) -> str:
        return tool(cluster, "kafka-get-offsets", "--topic", TOPIC, "--time", time).strip()

    cluster.create(TOPIC, 1)
    cluster.write(TOPIC, range(10))
    expect("the first offset", offset_at("earliest"), "orders:0:0")
    cluster.write(TOPIC, range(10, 25))
    expect("the end", offset_at("latest"), "orders:0:25")
    record = json.loads(
        cluster.highwater("consume", TOPIC, "--partition=0", "--offset=10", "--max-messages=1", "--json")
    )
    expect("the offset at a time", offset_at(record["timestamp"]), "orders:0:10")


def delete_records(cluster: Cluster) -> None:
    cluster.create(TOPIC, 1)
    cluster.write(TOPIC, range(100))
    plan = save(cluster, {"version": 1, "partitions": [{"topic": TOPIC, "partition": 0, "offset": 40}]})
    printed = tool(cluster, "kafka-delete-records", "--offset-json-file", plan)
    expect_match(printed, r"^partition: orders-0\s+low_watermark: 40$")
    expect("what the topic holds", cluster.read(TOPIC), list(range(40, 100)))


def dump_log(cluster: Cluster) -> None:
    cluster.create(TOPIC, 1)
    cluster.write(TOPIC, range(50))
    cluster.highwater("produce", TOPIC, "--compression-codec", "zstd", lines=map(str, range(50, 100)))
    printed = tool(cluster, "kafka-dump-log", "--print-data-log", "--files", segment(cluster, 1))
    batches = set(re.findall(r"compresscodec: (\w+) crc: \d+ isvalid: (\w+)", printed))
    expect("the batches' codecs and checksums", batches, {("none", "true"), ("zstd", "true")})
    records = re.findall(r"^\| offset: (\d+) .* payload: (\d+)$", printed, re.MULTILINE)
    expect("the offsets and values", records, [(str(it), str(it)) for it in range(100)])


def transactions(cluster: Cluster) -> None:
    def run(*arguments: object) -> list[dict[str, str]]:
        header, *rows = map(str.split, tool(cluster, "kafka-transactions", *arguments).splitlines())
        return [dict(zip(header, row, strict=False)) for row in rows]

    def states() -> dict[str, str]:
        return {it["TransactionalId"]: it["TransactionState"] for it in run("list")}

    def begin(name: str, numbers: range) -> Process:
        producer = CLIENTS["java"].produce(cluster, TOPIC, f"transactional.id={name}", "transaction.timeout.ms=600000")
        producer.feed(numbers)
        wait_until(
            f"{name} has written", lambda: producer.alive() and numbers[-1] in cluster.read(TOPIC, "--uncommitted")
        )
        return producer

    cluster.create(TOPIC, 1)
    begin("stuck", range(10)).kill()
    begin("done", range(10, 20)).finish()
    wait_until("one is open, and one committed", lambda: states() == {"stuck": "Ongoing", "done": "CompleteCommit"})

    (stuck,) = run("describe", "--transactional-id", "stuck")
    described = [stuck[it] for it in ("TransactionState", "TransactionTimeoutMs", "TopicPartitions")]
    expect("the open transaction", described, ["Ongoing", "600000", "orders-0"])
    producers = run("describe-producers", "--topic", TOPIC, "--partition", 0)
    starts = {it["ProducerId"]: it["CurrentTransactionStartOffset"] for it in producers}
    expect("where transactions start", (starts.pop(stuck["ProducerId"]), *starts.values()), ("0", "None"))
    # One that its coordinator knows of is not hanging, however old.
    expect("hanging transactions", run("find-hanging", "--topic", TOPIC, "--max-transaction-timeout", 0), [])

    tool(cluster, "kafka-transactions", "forceTerminateTransaction", "--transactionalId", "stuck")
    arguments = ("--topic", TOPIC, "--from-beginning", "--isolation-level", "read_committed", "--max-messages", 10)
    printed = tool(cluster, "kafka-console-consumer", *arguments)
    expect("what is committed", printed.split(), list(map(str, range(10, 20))))


def replicas_of(partition: Any) -> list[int]:
    return [replica["broker"] for replica in partition["replicas"]]


def segment(cluster: Cluster, node: int) -> Path:
    (path,) = cluster.data(node).glob(f"{TOPIC}-0.*/*.log")
    return path


def save(cluster: Cluster, plan: object) -> Path:
    return cluster.processes.save("plan.json", json.dumps(plan))


CASES = {
    "kafka-topics": topics,
    "kafka-configs": configs,
    "kafka-console-producer": console_producer,
    "kafka-console-consumer": console_consumer,
    "kafka-consumer-groups": consumer_groups,
    "kafka-reassign-partitions": reassign_partitions,
    "kafka-leader-election": leader_election,
    "kafka-log-dirs": log_dirs,
    "kafka-metadata-quorum": metadata_quorum,
    "kafka-get-offsets": get_offsets,
    "kafka-delete-records": delete_records,
    "kafka-dump-log": dump_log,
    "kafka-transactions": transactions,
}
