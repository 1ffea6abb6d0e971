package main

// What a healthy cluster does, and at what price.

import (
	"fmt"
	"log"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	usualPartitions = 12
	// In records of 1 KiB.
	gibibyte = 1 << 20
)

func coldStart(c *cluster) {
	began := time.Now()
	c.start(c.nodes...)
	c.awaitBrokers()
	c.create(1, c.nodes[0], nil).writeInTurns(1, 1, 0)
	c.note(less("Cold start to the first acknowledgement, s", 10), time.Since(began).Seconds())
}

// warm repeats a load on new topics until the JVM spends under 5% of its CPU on compiling. Only the runs after that
// count. Highwater thus gets one run to warm up.
func (c *cluster) warm(config settings, load func(*topic)) {
	once := func() {
		topic := c.create(usualPartitions, c.nodes[0], config)
		load(topic)
		topic.delete()
	}
	c.found.isMuted = true
	for try := 0; !*brief; try++ {
		compiling := c.compilerSeconds()
		if c.costOf(once).cpu*0.05 > c.compilerSeconds()-compiling {
			break
		}
		if try == 50 {
			log.Fatalf("%s is still compiling after %d runs, so no comparison would be fair", c.broker.name, try)
		}
	}
	c.found.isMuted = false
	once()
}

func throughput(c *cluster) {
	c.warm(nil, func(t *topic) {
		run := t.writeAtAPace(scaled(15_000))
		c.note(less("1,000 records/s: acknowledgement p50, ms", 4), run.acknowledged.percentile(50))
		c.note(less("1,000 records/s: acknowledgement p99, ms", 5), run.acknowledged.percentile(99))
		c.note(less("1,000 records/s: to the consumer p99, ms", 5), run.delivered.percentile(99))
		c.note(less("1,000 records/s: broker CPU, % of a core", 4), run.percentOfACore())
	})
	c.warm(nil, inTurns("32 writers", 32, 1, 60_000, 3, 6))
	c.warm(settings{"flush.messages": "1"}, inTurns("32 writers, flush.messages=1", 32, 1, 15_000, 4, 4))
	c.warm(nil, func(t *topic) {
		inBulk(t, "Bulk writes", 1.3, 1.7)
		// The write-back must not be charged to the reader, and one read is too short for the kernel's count of CPU.
		syscall.Sync()
		cpu := t.readBack().cpu + t.readBack().cpu + t.readBack().cpu
		c.note(less("Bulk reads: broker CPU per GiB, s", 1.5), cpu/3*gibibyte/float64(t.written))
	})
	c.warm(nil, kafkasOwnTool)
	c.note(less("After those loads: memory per node, MiB", 12), c.memoryMiB())
}

func inTurns(name string, writers, group, count int, rateTarget, cpuTarget float64) func(*topic) {
	return func(t *topic) {
		took, records := t.writeInTurns(writers, group, scaled(count)), float64(scaled(count))
		t.readBack()
		t.note(more(name+": records/s", rateTarget), records/took.wall)
		t.note(less(name+": broker CPU per record, µs", cpuTarget), took.cpu/records*1e6)
	}
}

func inBulk(t *topic, name string, rateTarget, cpuTarget float64, options ...kgo.Opt) {
	count := scaled(gibibyte / 2)
	took, gibibytes := t.writeInBulk(count, 1024, options...), float64(count)/gibibyte
	t.note(more(name+": MiB/s", rateTarget), gibibytes*1024/took.wall)
	t.note(less(name+": broker CPU per GiB, s", cpuTarget), took.cpu/gibibytes)
}

func kafkasOwnTool(t *topic) {
	count, printed := scaled(gibibyte/2), ""
	took := t.costOf(func() {
		printed = run(java("java", "org.apache.kafka.tools.ProducerPerformance", "--topic", t.name,
			"--bootstrap-server", strings.Join(t.servers(), ","), "--num-records", fmt.Sprint(count),
			"--record-size", "1024", "--throughput", "-1", "--command-property", "batch.size=262144"))
	})
	summary := regexp.MustCompile(fmt.Sprintf(`(?m)^%d records sent, .*\(([\d.]+) MB/sec`, count))
	t.note(more("kafka-producer-perf-test: MiB/s", 0), must(strconv.ParseFloat(summary.FindStringSubmatch(printed)[1], 64)))
	t.note(less("kafka-producer-perf-test: broker CPU per GiB, s", 0), took.cpu*gibibyte/float64(count))
}

func mixed(c *cluster) {
	c.warm(nil, inTurns("100 keyed producers, 10 records at a time", 100, 10, 200_000, 0, 0))
	c.warm(nil, func(t *topic) {
		inBulk(t, "Bulk writes with zstd", 0, 0, kgo.ProducerBatchCompression(kgo.ZstdCompression()))
		t.readBack()
	})
	// Retention takes these records, so they cannot be read back.
	c.warm(settings{"segment.bytes": "4194304", "retention.bytes": "8388608"}, func(t *topic) {
		inBulk(t, "Bulk writes under retention", 0, 0)
		await("retention to delete something", 100*time.Millisecond, func() bool { return *brief || t.sumOf(earliest) > 0 })
	})

	cold := c.create(usualPartitions, c.nodes[0], nil)
	cold.writeInBulk(scaled(2*gibibyte), 1024)
	c.warm(nil, func(t *topic) {
		var reader sync.WaitGroup
		var isOver atomic.Bool
		var passes, seconds float64
		reader.Go(func() {
			for ; !isOver.Load(); passes++ {
				c.evictFromCache(cold)
				seconds += cold.readBack().wall
			}
		})
		run := t.writeAtAPace(scaled(15_000))
		isOver.Store(true)
		reader.Wait()
		c.note(more("A reader of cold data: MiB/s", 0), passes*float64(cold.written)/1024/seconds)
		c.note(less("A reader of cold data: p99 of 1,000 records/s beside it, ms", 0), run.acknowledged.percentile(99))
	})
	cold.delete()
}
