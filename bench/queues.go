package main

// Workers in a share group, which accept each record at once.

import (
	"bytes"
	"context"
	"log"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	workerCount = 16
	jobSize     = 100
	shareGroup  = "workers"
	queueRows   = "A share group of 16, "
)

func queues(c *cluster) {
	q := newQueue(c.create(usualPartitions, c.nodes[0], nil))
	defer q.close()
	// These come first, since a node keeps some of the memory that an earlier load took.
	if !c.isKafka {
		c.note(shown(queueRows+"a backlog of 500,000: memory per node, MiB"), q.peakMemoryMiB(scaled(500_000)))
		c.note(shown(queueRows+"a backlog of 5 million: memory per node, MiB"), q.peakMemoryMiB(scaled(5_000_000)))
	}
	c.warmWith(func() {
		q.fill(1_000_000)
		q.drain()
	})
	count := scaled(3_000_000)
	q.fill(count)
	c.noteTurns(queueRows+"a backlog", c.costOf(q.drain), count, targets{turnsRate: 2, turnsCPU: 3})

	gap := q.gapAfterKilling(c.activeController())
	c.note(less(queueRows+"kill -9: gap in deliveries, which is to be under 1, s", 0), gap.Seconds())
	log.Printf("%s: all %d records were delivered, with %d repeats", c.name, q.written, q.repeats)
}

// A queue keeps its workers from load to load, so that no figure holds the time that Kafka takes to assign partitions.
type queue struct {
	*topic
	clients []*kgo.Client
	stop    context.CancelFunc
	workers sync.WaitGroup
	// gate holds the workers back while a backlog is written.
	gate sync.RWMutex

	// mutex guards the rest.
	mutex              sync.Mutex
	isDelivered        []bool
	delivered, repeats int
	// newest is the highest number that each partition has delivered.
	newest [usualPartitions]int
}

func newQueue(of *topic) *queue {
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources = []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: kmsg.ConfigResourceTypeGroupConfig,
		ResourceName: shareGroup,
		Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{
			{Name: "share.auto.offset.reset", Value: kmsg.StringPtr("earliest")},
		},
	}}
	check(kerr.ErrorForCode(must(request.RequestWith(ctx, of.admin)).Resources[0].ErrorCode))

	running, stop := context.WithCancel(ctx)
	q := &queue{topic: of, stop: stop}
	for range workerCount {
		client := of.connect(kgo.ShareGroup(shareGroup), kgo.ConsumeTopics(of.name))
		q.clients = append(q.clients, client)
		q.workers.Go(func() {
			for running.Err() == nil {
				q.work(running, client)
			}
		})
	}
	await("every worker to have partitions", 100*time.Millisecond, q.isSettled)
	// The first fetch of each partition loads its state.
	q.fill(10 * usualPartitions * runLength)
	q.drain()
	return q
}

func (q *queue) isSettled() bool {
	request := kmsg.NewPtrShareGroupDescribeRequest()
	request.GroupIDs = []string{shareGroup}
	response, err := request.RequestWith(ctx, q.admin)
	if err != nil {
		return false
	}
	group := response.Groups[0]
	isIdle := func(it kmsg.ShareGroupDescribeResponseGroupMember) bool {
		return len(it.Assignment.TopicPartitions) == 0
	}
	return len(group.Members) == workerCount && !slices.ContainsFunc(group.Members, isIdle)
}

func (q *queue) work(running context.Context, client *kgo.Client) {
	fetches := client.PollFetches(running)
	if err := fetches.Err(); err != nil && running.Err() == nil {
		log.Printf("%s: a worker's fetch failed: %v", q.broker.name, err)
	}
	q.gate.RLock()
	defer q.gate.RUnlock()
	client.MarkAcks(kgo.AckAccept)
	q.mutex.Lock()
	defer q.mutex.Unlock()
	fetches.EachRecord(func(record *kgo.Record) {
		number := numberOf(record)
		if !bytes.Equal(record.Value, value(number, jobSize)) {
			log.Fatalf("%s: record %d of %s has changed", q.broker.name, number, q.name)
		}
		if missing := number + 1 - len(q.isDelivered); missing > 0 {
			q.isDelivered = append(q.isDelivered, make([]bool, missing)...)
		}
		if q.isDelivered[number] {
			q.repeats++
			return
		}
		q.isDelivered[number] = true
		q.delivered++
		q.newest[record.Partition] = max(q.newest[record.Partition], number)
	})
}

// fill writes a backlog, which the workers leave alone until drain is called.
func (q *queue) fill(count int) {
	q.gate.Lock()
	// The Java producer's default. A far larger batch would hold more records than a partition has locks.
	q.writeInBulk(count, jobSize, kgo.ProducerBatchMaxBytes(16<<10))
	// The write-back must not be charged to the workers.
	syscall.Sync()
}

func (q *queue) drain() {
	q.gate.Unlock()
	q.awaitAll()
}

// awaitAll does not wait for the last acknowledgements, which a client holds back until its idle fetch has run out.
func (q *queue) awaitAll() {
	q.await("every record to be delivered", func() bool { return q.delivered == q.written })
}

func (q *queue) await(what string, holds func() bool) {
	await(what, 2*time.Millisecond, func() bool {
		q.mutex.Lock()
		defer q.mutex.Unlock()
		return holds()
	})
}

// every repeats an action in the background, until the function that it returns is called.
func every(pause time.Duration, action func()) (stop func()) {
	ticker, stopped := time.NewTicker(pause), make(chan struct{})
	go func() {
		for {
			select {
			case <-ticker.C:
				action()
			case <-stopped:
				return
			}
		}
	}()
	return func() { stopped <- struct{}{} }
}

func (q *queue) peakMemoryMiB(backlog int) float64 {
	q.fill(backlog)
	peak := q.memoryMiB()
	stop := every(20*time.Millisecond, func() { peak = max(peak, q.memoryMiB()) })
	q.drain()
	stop()
	return peak
}

// gapAfterKilling is how long it takes until every partition has delivered a record that was sent after the kill.
func (q *queue) gapAfterKilling(victim *node) time.Duration {
	// It must not block while a leader is away, or the other partitions would wait too.
	producer := q.connect(kgo.MaxBufferedRecords(1 << 20))
	defer producer.Close()
	stop := every(usualPartitions*time.Millisecond, func() {
		q.mutex.Lock()
		first := q.take(usualPartitions, jobSize)
		q.mutex.Unlock()
		for number := first; number < first+usualPartitions; number++ {
			producer.Produce(ctx, q.record(number, number), mustSucceed)
		}
	})
	awaitLaterRecords := func(ahead int) {
		q.mutex.Lock()
		first := q.written + ahead
		q.mutex.Unlock()
		q.await("every partition to deliver", func() bool { return slices.Min(q.newest[:]) >= first })
	}
	awaitLaterRecords(2000)
	began := time.Now()
	q.kill(victim)
	awaitLaterRecords(0)
	gap := time.Since(began)
	stop()
	check(producer.Flush(ctx))
	q.awaitAll()
	q.start(victim)
	return gap
}

func (q *queue) close() {
	q.stop()
	q.workers.Wait()
	for _, client := range q.clients {
		client.Close()
	}
}
