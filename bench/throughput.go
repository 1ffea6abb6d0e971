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
	c.note(less("Cold start to the first acknowledgement, s", 50), time.Since(began).Seconds())
}

// warm runs a load on new topics. Only the run after the warming counts.
func (c *cluster) warm(config settings, load func(*topic)) {
	once := func() {
		topic := c.create(usualPartitions, c.nodes[0], config)
		load(topic)
		topic.delete()
	}
	c.warmWith(once)
	once()
}

// warmWith repeats a load until the JVM spends under 5% of its CPU on compiling. Highwater thus gets one run.
func (c *cluster) warmWith(once func()) {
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
}

// targets says how many times better than Kafka each row is to be. A row without a target is only shown.
type targets struct{ p50, p99, pacedCPU, turnsRate, turnsCPU, bulkRate, bulkCPU float64 }

var (
	syncedTargets = targets{p50: 1.7, p99: 5, pacedCPU: 2.5, turnsRate: 2.5, turnsCPU: 4, bulkRate: 0.9, bulkCPU: 1.3}
	cachedTargets = targets{p50: 3.5, p99: 10, pacedCPU: 4.5, turnsRate: 4, turnsCPU: 7, bulkRate: 1.5, bulkCPU: 2}
)

const cached = "write.caching, "

// inBothModes runs a load on the defaults and with write.caching. Kafka waits for no sync, so its one run stands for both.
func inBothModes[T any](c *cluster, load func(*topic) T, note func(prefix string, result T, goals targets)) {
	var result T
	c.warm(nil, func(t *topic) { result = load(t) })
	note("", result, syncedTargets)
	if !c.isKafka {
		c.warm(settings{"write.caching": "true"}, func(t *topic) { result = load(t) })
	}
	note(cached, result, cachedTargets)
}

func throughput(c *cluster) {
	inBothModes(c, func(t *topic) paced { return t.writeAtAPace(scaled(15_000)) }, c.notePaced)
	count := scaled(60_000)
	inBothModes(c, func(t *topic) cost {
		defer t.readBack()
		return t.writeInTurns(32, 1, count)
	}, func(prefix string, took cost, goals targets) { c.noteTurns(prefix+"32 writers", took, count, goals) })
	c.warm(settings{"flush.messages": "1"},
		inTurns("32 writers, flush.messages=1", 32, 1, 15_000, targets{turnsRate: 8, turnsCPU: 8}))
	inBothModes(c, func(t *topic) cost {
		defer t.readBack()
		return t.writeInBulk(bulkRecords(), 1024)
	}, func(prefix string, took cost, goals targets) { c.noteBulk(prefix+"Bulk writes", took, goals) })
	c.warm(nil, func(t *topic) {
		t.writeInBulk(bulkRecords(), 1024)
		// The write-back must not be charged to the reader, and one read is too short for the kernel's count of CPU.
		syscall.Sync()
		cpu := t.readBack().cpu + t.readBack().cpu + t.readBack().cpu
		c.note(less("Bulk reads: broker CPU per GiB, s", 1.5), cpu/3*gibibyte/float64(t.written))
	})
	c.warm(nil, kafkasOwnTool)
	c.note(less("After those loads: memory per node, MiB", 15), c.memoryMiB())
}

func (c *cluster) notePaced(prefix string, run paced, goals targets) {
	name := prefix + "1,000 records/s: "
	c.note(less(name+"acknowledgement p50, ms", goals.p50), run.acknowledged.percentile(50))
	c.note(less(name+"acknowledgement p99, ms", goals.p99), run.acknowledged.percentile(99))
	if run.delivered != nil {
		c.note(less(name+"to the consumer p99, ms", 0), run.delivered.percentile(99))
	}
	c.note(less(name+"broker CPU, % of a core", goals.pacedCPU), run.percentOfACore())
}

func (c *cluster) noteTurns(name string, took cost, records int, goals targets) {
	c.note(more(name+": records/s", goals.turnsRate), float64(records)/took.wall)
	c.note(less(name+": broker CPU per record, µs", goals.turnsCPU), took.cpu/float64(records)*1e6)
}

func inTurns(name string, writers, group, count int, goals targets) func(*topic) {
	return func(t *topic) {
		took := t.writeInTurns(writers, group, scaled(count))
		t.readBack()
		t.noteTurns(name, took, scaled(count), goals)
	}
}

func bulkRecords() int {
	return scaled(gibibyte / 2)
}

func (c *cluster) noteBulk(name string, took cost, goals targets) {
	gibibytes := float64(bulkRecords()) / gibibyte
	c.note(more(name+": MiB/s", goals.bulkRate), gibibytes*1024/took.wall)
	c.note(less(name+": broker CPU per GiB, s", goals.bulkCPU), took.cpu/gibibytes)
}

func inBulk(t *topic, name string, options ...kgo.Opt) {
	t.noteBulk(name, t.writeInBulk(bulkRecords(), 1024, options...), targets{})
}

func kafkasOwnTool(t *topic) {
	count, printed := bulkRecords(), ""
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
	c.warm(nil, inTurns("100 keyed producers, 10 records at a time", 100, 10, 200_000, targets{}))
	c.warm(nil, func(t *topic) {
		inBulk(t, "Bulk writes with zstd", kgo.ProducerBatchCompression(kgo.ZstdCompression()))
		t.readBack()
	})
	// Retention takes these records, so they cannot be read back.
	c.warm(settings{"segment.bytes": "4194304", "retention.bytes": "8388608"}, func(t *topic) {
		inBulk(t, "Bulk writes under retention")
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
