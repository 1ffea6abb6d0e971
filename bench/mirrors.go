package main

// A mirror and MirrorMaker 2, which copy the same records from Kafka to Highwater in turn.

import (
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// The source stands for other machines, so it is one node, which takes the least from this one.
var loneSource = suite{isSource: true, extra: settings{"min.insync.replicas": "1", "offsets.topic.replication.factor": "1"}}

func mirrors(target *cluster) {
	source := newCluster(kafka, loneSource, target.found)
	// No name may be one that the target has already.
	source.topics = target.topics
	source.start(source.nodes...)
	source.awaitBrokers()
	// Else the first to copy would have the colder source.
	source.create(usualPartitions, source.nodes[0], nil).writeAtAPace(scaled(45_000))
	backlog := source.create(usualPartitions, source.nodes[0], nil)
	backlog.writeInBulk(scaled(4*gibibyte), 1024)
	// The write-back must not slow the first copy.
	syscall.Sync()

	withMirror(target, backlog, source.create(usualPartitions, source.nodes[0], nil))
	if *only == "" {
		withMirrorMaker(target, backlog, source.create(usualPartitions, source.nodes[0], nil))
	}
	source.remove()
}

func withMirror(target *cluster, backlog, live *topic) {
	file := filepath.Join(*output, "mirror.properties")
	settings{"bootstrap.servers": backlog.nodes[0].address}.save(file)
	order := func(words ...string) {
		run(slices.Concat([]string{*highwaterPath, "mirrors"}, words, []string{"--bootstrap-server", target.nodes[0].address}))
	}
	order("create", "bench", "--source-config", file, "--topics", backlog.name+"|"+live.name)
	copier := &cluster{broker: highwater, found: target.found}
	copier.noteBacklog(backlog.in(target))
	copier.noteLag(live, target)
	order("delete", "bench", "--with-topics", "--yes")
	syscall.Sync()
}

// withMirrorMaker notes its figures as Kafka's, although its target is Highwater too.
func withMirrorMaker(target *cluster, backlog, live *topic) {
	process := &node{stem: filepath.Join(*output, "mirror-maker")}
	check(os.RemoveAll(process.stem + ".log"))
	settings{
		"clusters":                 "old,new",
		"old.bootstrap.servers":    backlog.nodes[0].address,
		"new.bootstrap.servers":    strings.Join(target.servers(), ","),
		"old->new.enabled":         "true",
		"topics":                   backlog.name + "|" + live.name,
		"replication.policy.class": "org.apache.kafka.connect.mirror.IdentityReplicationPolicy",
		"replication.factor":       "3",
		// It is spared all work but the records. Its log then has an error from the connector for groups.
		"emit.heartbeats.enabled":   "false",
		"emit.checkpoints.enabled":  "false",
		"emit.offset-syncs.enabled": "false",
		"sync.topic.acls.enabled":   "false",
		// Its defaults are one task, batches of 16 KiB, and one request in flight.
		"tasks.max":                                          "2",
		"old.consumer.max.poll.records":                      "5000",
		"old.consumer.receive.buffer.bytes":                  "-1",
		"new.producer.send.buffer.bytes":                     "-1",
		"new.producer.batch.size":                            "524288",
		"new.producer.max.request.size":                      "4194304",
		"new.producer.buffer.memory":                         "67108864",
		"new.producer.enable.idempotence":                    "true",
		"new.producer.max.in.flight.requests.per.connection": "5",
	}.save(process.stem + ".properties")
	// Its start script allows twice a broker's heap.
	process.launch(java("connect", strings.Fields(jvmFlags+" -Xms2g -Xmx2g org.apache.kafka.connect.mirror.MirrorMaker")...))
	copier := &cluster{broker: kafka, nodes: []*node{process}, found: target.found}
	copier.noteBacklog(backlog.in(target))
	copier.noteLag(live, target)
	copier.kill(process)
}

const mirrorRows = "A mirror against MirrorMaker 2, "

// noteBacklog measures the second half of a copy, so that the first takes the start and the warming. The nodes of c
// are whatever copies outside the target's brokers.
func (c *cluster) noteBacklog(copied *topic) {
	awaitRecords := func(count int) (arrived int) {
		await("the copy of "+copied.name, 50*time.Millisecond, func() bool {
			arrived = copied.sumOf(latest)
			return arrived >= count
		})
		return arrived
	}
	copied.awaitEach("the copy's replicas", func(it partition) bool { return len(it.Replicas) == len(copied.nodes) })
	gibibytes := float64(copied.written-awaitRecords(copied.written/2)) / gibibyte
	if gibibytes <= 0 {
		log.Fatalf("%s: the copy of %s was over before it could be timed", c.broker.name, copied.name)
	}
	own, compiling := c.cpuSeconds(), c.compilerSeconds()
	brokers := copied.costOf(func() { awaitRecords(copied.written) })
	own, compiling = c.cpuSeconds()-own, c.compilerSeconds()-compiling
	copied.readBack()

	const name = mirrorRows + "backlog: "
	c.note(more(name+"MiB/s", 3), gibibytes*1024/brokers.wall)
	c.note(less(name+"CPU per GiB, s", 5), (brokers.cpu+own)/gibibytes)
	if c.isKafka {
		c.note(less("MirrorMaker 2's process alone, backlog: CPU per GiB, s", 0), own/gibibytes)
		c.note(less("MirrorMaker 2's JIT compilers alone, backlog: CPU per GiB, s", 0), compiling/gibibytes)
	}
}

// noteLag times each record from its sending to the source until a consumer has it from the target. The first half of
// the run warms the JVMs.
func (c *cluster) noteLag(live *topic, target *cluster) {
	live.in(target).awaitWhole()
	count := scaled(60_000)
	run := live.writeAtAPaceFor(target, count)
	const name = mirrorRows + "1,000 records/s: "
	c.note(less(name+"lag p50, ms", 0), run.delivered[count/2:].percentile(50))
	c.note(less(name+"lag p99, which is to be under 100, ms", 0), run.delivered[count/2:].percentile(99))
	c.note(less(name+"the source's acknowledgement p99, ms", 0), run.acknowledged[count/2:].percentile(99))
}
