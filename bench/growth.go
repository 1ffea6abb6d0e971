package main

// What grows with the size of a cluster's work.

import (
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func partitions(c *cluster) {
	c.warm(nil, func(t *topic) { t.writeAtAPace(scaled(15_000)) })
	withPartitions(c, "3,000 partitions", 3000, [6]float64{20, 100, 15, 20, 40, 15})
}

// withPartitions returns the p99 on another topic.
func withPartitions(c *cluster, name string, count int, targets [6]float64) (p99 float64) {
	var topics []*topic
	began := time.Now()
	for range count / 1000 {
		topics = append(topics, c.create(scaled(1000), c.nodes[0], nil))
	}
	for _, topic := range topics {
		topic.writeInBulk(64*topic.partitions, 10)
	}
	c.note(less(name+": create, and write to each, s", targets[0]), time.Since(began).Seconds())
	other := c.create(usualPartitions, c.nodes[0], nil)
	c.note(less(name+": p99 on another topic right after, ms", 0), pacedP99(other))
	other.delete()
	if !c.isKafka {
		// Kafka leaves the write-back to the kernel, which the deletion has just waited for.
		await("the write-back to end", 0, func() bool { return c.idleFor(10*time.Second) < 10 })
	}
	c.warm(nil, func(t *topic) {
		p99 = pacedP99(t)
		c.note(less(name+": p99 on another topic, ms", targets[1]), p99)
	})
	c.note(less(name+": idle broker CPU, % of a core", targets[2]), c.idleFor(time.Duration(scaled(20))*time.Second))
	c.note(less(name+": memory per node, MiB", targets[3]), c.memoryMiB())

	loseTheController(c, name, topics, targets[4], targets[5])
	for _, topic := range topics {
		topic.readBack()
	}
	return p99
}

// limit fills a cluster with as many partitions as it accepts.
func limit(c *cluster) {
	// The cold start has left one.
	topics := []*topic{c.create(scaled(999), c.nodes[0], nil)}
	for range 99 {
		topics = append(topics, c.create(scaled(1000), c.nodes[0], nil))
	}
	await("the cluster to rest", 0, func() bool { return c.idleFor(5*time.Second) < 20 })
	const name = "100,000 empty partitions"
	c.note(less(name+": memory per node, MiB", 0), c.memoryMiB())
	loseTheController(c, name, topics, 0, 0)
}

func loseTheController(c *cluster, name string, topics []*topic, failoverTarget, returnTarget float64) {
	victim := c.activeController()
	began := time.Now()
	c.kill(victim)
	for _, topic := range topics {
		topic.awaitEach("new leaders", func(it partition) bool { return it.Leader > 0 && it.Leader != victim.id })
	}
	c.note(less(name+": all have leaders after kill -9, s", failoverTarget), time.Since(began).Seconds())
	began = time.Now()
	c.start(victim)
	for _, topic := range topics {
		topic.awaitWhole()
	}
	c.note(less(name+": that node is back in every ISR, s", returnTarget), time.Since(began).Seconds())
}

func pacedP99(t *topic) float64 {
	return t.writeAtAPace(scaled(15_000)).acknowledged.percentile(99)
}

// idleFor is the brokers' CPU meanwhile, in % of a core.
func (c *cluster) idleFor(span time.Duration) float64 {
	return c.costOf(func() { time.Sleep(span) }).percentOfACore()
}

func growth(c *cluster) {
	for _, gibibytes := range []int{1, 10} {
		withData(c, fmt.Sprint(gibibytes, " GiB on each node"), gibibytes)
	}
	withGroups(c, "1,000 groups", 1000)
	withGroups(c, "10,000 groups", 10_000)
	withConnections(c, "No idle connections", 0)
	withConnections(c, "900 idle connections", 900)
	withConnections(c, "9,000 idle connections", 9000)
	for _, cores := range []struct{ name, list string }{{"one core", "0"}, {"two cores", "0,1"}} {
		c.restartUnder("taskset", "--cpu-list", cores.list)
		c.warm(nil, inTurns("32 writers, all nodes on "+cores.name, 32, 1, 60_000, targets{}))
	}
	c.restartUnder("prlimit", "--nofile=20000")
	var empty float64
	c.warm(nil, func(t *topic) { empty = pacedP99(t) })
	const name = "30,000 partitions in 20,000 open files"
	crowded := withPartitions(c, name, 30_000, [6]float64{})
	c.note(less(name+": that p99 over an empty cluster's, which is to be at most 2", 0), crowded/empty)
}

func (c *cluster) restartUnder(wrapper ...string) {
	c.kill(c.nodes...)
	c.wrapper = wrapper
	c.start(c.nodes...)
	c.awaitBrokers()
}

func withData(c *cluster, name string, gibibytes int) {
	topic := c.create(usualPartitions, c.nodes[0], nil)
	took := topic.writeInBulk(scaled(gibibytes*gibibyte), 1024)
	c.note(less(name+": broker CPU per GiB written, s", 0), took.cpu*gibibyte/float64(topic.written))
	c.note(less(name+": memory per node, MiB", 0), c.memoryMiB())
	c.kill(c.nodes[0])
	began := time.Now()
	c.start(c.nodes[0])
	c.awaitBrokers()
	topic.awaitWhole()
	c.note(less(name+": back in every ISR after kill -9, s", 0), time.Since(began).Seconds())
	c.note(less(name+": broker CPU per GiB read, s", 0), topic.readBack().cpu*gibibyte/float64(topic.written))
	topic.delete()
}

// withGroups has the groups commit in turn, 32 at a time.
func withGroups(c *cluster, name string, groups int) {
	const committers = 32
	topic := c.create(1, c.nodes[0], nil)
	topicID := c.metadata(c.nodes[0], kmsg.MetadataRequestTopic{Topic: &topic.name}).Topics[0].TopicID
	commit := func(count int) {
		var all sync.WaitGroup
		for first := range committers {
			all.Go(func() {
				for turn := first; turn < count; turn += committers {
					request := kmsg.NewPtrOffsetCommitRequest()
					request.Group = fmt.Sprint("group", turn%groups)
					offsets := []kmsg.OffsetCommitRequestTopicPartition{{Offset: int64(turn), LeaderEpoch: -1}}
					request.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: topic.name, TopicID: topicID, Partitions: offsets}}
					check(kerr.ErrorForCode(must(request.RequestWith(ctx, c.admin)).Topics[0].Partitions[0].ErrorCode))
				}
			})
		}
		all.Wait()
	}
	commit(groups)
	count := scaled(50_000)
	c.note(less(name+": broker CPU per commit, µs", 0), c.costOf(func() { commit(count) }).cpu/float64(count)*1e6)
	topic.delete()
}

func withConnections(c *cluster, name string, count int) {
	hello := new(kmsg.RequestFormatter).AppendRequest(nil, kmsg.NewPtrApiVersionsRequest(), 0)
	for index := range count {
		connection := must(net.Dial("tcp", c.nodes[index%3].address))
		defer connection.Close()
		must(connection.Write(hello))
		must(connection.Read(make([]byte, 1)))
	}
	syscall.Sync()
	c.warm(nil, func(t *topic) {
		run := t.writeAtAPace(scaled(15_000))
		c.note(less(name+": p99 of 1,000 records/s, ms", 0), run.acknowledged.percentile(99))
		c.note(less(name+": broker CPU, % of a core", 0), run.percentOfACore())
		c.note(less(name+": memory per node, MiB", 0), c.memoryMiB())
	})
}
