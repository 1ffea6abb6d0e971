"""The bucket is away, damaged, another cluster's, or without keys."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing

from driver.checks import expect, expect_match, wait_until
from driver.cluster import NODES, Port

from .clients import VALUE_BYTES, Reader, expect_records, read, read_from, write_new, write_old
from .site import AT_ONCE, TIERED, Site, tiering_to
from .stores import Store

TOPIC, STUCK = "orders", "highwater_tiering_stuck"


def outlast(site: Site, outage: Callable[[Store], AbstractContextManager[None]]) -> None:
    cluster, partitions, count = site.start_tiered({"remote.storage.request.timeout.ms": 2000}), 6, 300
    cluster.add_topic(TOPIC, partitions, *TIERED, AT_ONCE)
    servers = cluster.servers
    old = write_old(servers, TOPIC, partitions, count)
    cluster.await_empty_disks(TOPIC)
    wait_until("check finds nothing", lambda: not cluster.stuck())

    with outage(site.bucket.store):
        new = write_new(servers, TOPIC, partitions, 1200)
        wait_until("the metric shows it", lambda: sum(cluster.metric(STUCK).values()))
        wait_until("check shows it", lambda: "records cannot go to the bucket" in cluster.stuck())
        new += write_new(servers, TOPIC, partitions, 100)
        new_bytes = len(new) * VALUE_BYTES
        wait_until(
            "all is pending", lambda: sum(cluster.metric("highwater_tiering_pending_bytes").values()) > new_bytes
        )
        wait_until("every disk has all", lambda: min(cluster.disk_bytes(TOPIC).values()) > new_bytes)
        expect("the local starts", cluster.each_partition(TOPIC, "local_start"), [count] * partitions)
        expect_records("the local records", read_from(servers, TOPIC, [count] * partitions), new)

        # Partitions that wait for the bucket hold up no other partition of the same consumer.
        remote = set(range(partitions // 2))
        reader = Reader(servers, TOPIC, [0 if it in remote else count for it in range(partitions)])
        reader.read_until("the local partitions are read", lambda: reader.unfinished == remote)
    with closing(reader):
        expect_records("across the outage", reader.finish(), new + [it for it in old if it.partition in remote])

    cluster.await_empty_disks(TOPIC)
    wait_until("a restore point is written", lambda: cluster.command("backups", "create").wait() == 0)
    wait_until("the alarm ends", lambda: not any(cluster.metric(STUCK).values()) and not cluster.stuck())
    expect_records("after the outage", read(servers, TOPIC, partitions), old + new)


def withhold_damage(site: Site) -> None:
    cluster, bucket = site.start_tiered(), site.bucket
    cluster.add_topic(TOPIC, 2, *TIERED, AT_ONCE)
    written = write_old(cluster.servers, TOPIC, 2, 2000)
    cluster.await_empty_disks(TOPIC)

    # The batch stays well-formed, so only a checksum can tell.
    victim = written[1500]
    value = victim.value.encode()
    sound = {name: contents for name in bucket.listing("objects/") if value in (contents := bucket.get(name))}
    expect("some object has the record", bool(sound), True)
    for name, contents in sound.items():
        bucket.put(name, contents.replace(value, b"!" + value[1:]))

    with closing(Reader(cluster.servers, TOPIC, [0, 0])) as reader:
        reader.read_until("the other partition is read", lambda: 1 not in reader.unfinished)
        reader.read_until("the metric shows it", lambda: sum(cluster.metric(STUCK).values()))
        expect_match(cluster.stuck(), "old records cannot be read: .*objects/.* is damaged")
        served = [it for it in reader.records if it.partition == victim.partition]
        expect_records("before the damage", served, written[: min(len(served), victim.offset)])

        for name, contents in sound.items():
            bucket.put(name, contents)
        expect_records("after the repair", reader.finish(), written)


def refuse_a_second_cluster(site: Site) -> None:
    first = site.start_tiered()
    first.add_topic(TOPIC, 1, *TIERED, AT_ONCE)
    owned = write_old(first.servers, TOPIC, 1, 500)
    first.await_empty_disks(TOPIC)
    first.back_up(TOPIC)
    marks = site.bucket.listing("owner/")
    first.kill_all()

    # With this retention it would delete the first one's restore points, if it took them for its own.
    second = site.start_tiered(
        {"remote.storage.restore.point.retention.ms": 1, "remote.storage.upload.interval.ms": 300}
    )
    # Not sooner, since the store may still have been at work on the first one's last calls.
    before = site.bucket.listing()
    second.add_topic(TOPIC, 1, *TIERED, AT_ONCE)
    written = write_old(second.servers, TOPIC, 1, 100)
    expect_match(second.refusal("backups", "create"), "belongs to another cluster")
    wait_until("the metric shows it", lambda: sum(second.metric(STUCK).values()))
    wait_until("it has tried to sweep", lambda: "old backups cannot be deleted" in second.stuck())
    expect_match(second.stuck(), "records cannot go to the bucket: the bucket belongs to another cluster")
    expect("its local start", second.each_partition(TOPIC, "local_start"), [0])
    expect_records("its records", read(second.servers, TOPIC, 1), written)
    expect("the owners", site.bucket.listing("owner/"), marks)
    expect("the bucket", site.bucket.listing(), before)

    first.start(*NODES)
    expect_records("the owner's records", read(first.servers, TOPIC, 1), owned)


def refuse_to_start(site: Site) -> None:
    # The other voters never run. So even a node that did start would have no topic, and no cause to look for a login.
    client, *voters = (Port() for _ in range(4))
    settings = {name: value for name, value in tiering_to(site.bucket).items() if ".key" not in name} | {
        "node.id": 0,
        "listeners": f"PLAINTEXT://{client.address},CONTROLLER://{voters[0].address}",
        "controller.quorum.voters": ",".join(f"{number}@{it.address}" for number, it in enumerate(voters)),
        "log.dirs": site.processes.folder / "data",
    }
    file = site.processes.save_properties("node", settings)
    node = site.processes.start("node", [site.binary, "serve", "--stop-with-parent", file])
    expect("the exit status", node.wait(), 1)
    expect_match(node.errors(), "no credentials.*remote.storage.access.key.id.*remote.storage.use.instance.role=true")
