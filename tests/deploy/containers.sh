#!/usr/bin/env bash
# What the cases with containers begin with: a podman whose state is all in SCRATCH, and the image loaded into it.
source tests/deploy/common.sh

mount -t tmpfs tmpfs /dev/shm
mount -t sysfs sysfs /sys
# podman wants to see cgroups even if it makes none.
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -o remount,bind,ro /sys/fs/cgroup

export CONTAINERS_CONF=$SCRATCH/containers.conf CONTAINERS_STORAGE_CONF=$SCRATCH/storage.conf
cat >"$CONTAINERS_STORAGE_CONF" <<CONF
[storage]
driver = "vfs"
graphroot = "$SCRATCH/storage"
runroot = "/run/containers/storage"
CONF
cat >"$CONTAINERS_CONF" <<CONF
[containers]
cgroups = "disabled"
pids_limit = 0
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=4096:4096"]
log_driver = "k8s-file"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
runtime = "crun"
[network]
network_backend = "netavark"
network_config_dir = "$SCRATCH/networks"
CONF
# Containers inherit this name server, which is the bridge in this namespace.
echo 'nameserver 10.88.0.1' >"$SCRATCH/resolv.conf"
mount --bind "$SCRATCH/resolv.conf" /etc/resolv.conf

last_words() {
    for container in $(podman ps --all --format '{{.Names}}'); do
        echo "-- $container"
        podman logs --tail 20 "$container"
    done
}

check "podman loads the image" podman load --input "$(package '-image-.*\.tar')"

leader() {
    highwater topics describe orders --json | jq --exit-status '.[0].partitions[0].leader'
}

has_another_leader_than() {
    local now
    now=$(leader) && [[ $now != "$1" ]]
}

has_three_healthy_brokers() {
    highwater status --json | jq --exit-status '.healthy and (.brokers | length == 3)'
}

# survive_a_failover CONTAINER: of three nodes whose containers are named so, with %s for the node's id. The case
# defines `highwater`. Leaves the numbers up to 2000 in the topic.
survive_a_failover() {
    eventually "three nodes form a cluster" has_three_healthy_brokers
    check "a topic gets three replicas" highwater topics create orders --partitions 1 --replication-factor 3
    check "the cluster takes writes" write 1 1000
    local victim container
    victim=$(leader)
    container=${1/\%s/$victim}
    check "the leader is killed" podman kill "$container"
    eventually "another node takes over" has_another_leader_than "$victim"
    check "two nodes take writes" write 1001 2000
    holds "no record is lost" 2000
    check "the killed node starts again" podman start "$container"
    eventually "it catches up" has_three_healthy_brokers
    check "all replicas hold the same records" highwater partitions verify orders
}
